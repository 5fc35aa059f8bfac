"""Interleaved shards of unequal size can be scattered from one rank."""

import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    mesh, full = make_mesh(2), torch.arange(10)
    x = distribute_tensor(full, mesh, [_StridedShard(0, split_factor=2)])
    assert_same(x.to_local(), torch.cat([half.chunk(2)[mesh.get_rank()] for half in full.chunk(2)]))
