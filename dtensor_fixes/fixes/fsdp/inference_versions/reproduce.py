"""A weight that is sharded by columns, and one with a single shard, run in inference mode."""

import copy

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    plain, x = torch.nn.Linear(4, 4, bias=False), torch.randn(3, 4)
    for mesh in (make_mesh(2), make_mesh(2, 1, names=("replicate", "shard"))):
        sharded = fully_shard(copy.deepcopy(plain), mesh=mesh, shard_placement_fn=lambda _: Shard(1))
        with torch.inference_mode():
            assert_same(sharded(x), plain(x))
