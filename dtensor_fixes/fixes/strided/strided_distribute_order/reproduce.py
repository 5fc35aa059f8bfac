"""distribute_tensor gives a rank the rows that fully_shard gives it for the same placements."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=8, rank=7)
def reproduce() -> None:
    mesh = make_mesh(4, 2, names=("dp", "tp"))
    layer = torch.nn.Linear(2, 50257, bias=False)
    full = layer.weight.detach().clone()
    parallelize_module(layer, mesh["tp"], ColwiseParallel(), src_data_rank=None)
    fully_shard(layer, mesh=mesh["dp"])

    held = layer.state_dict()["weight"]
    distributed = distribute_tensor(full, mesh, held.placements, src_data_rank=None)
    assert_same(distributed.to_local(), held.to_local(), "rows distributed")

    # A fake broadcast moves no data, but all ranks have the same tensor.
    distributed = distribute_tensor(full, mesh, held.placements, src_data_rank=0)
    assert distributed.placements == held.placements
    assert_same(distributed.to_local(), held.to_local(), "rows broadcast")

    for columns in (23, 24):
        full = torch.randn(2, columns)
        placements = [_StridedShard(1, split_factor=2), Shard(1)]
        distributed = distribute_tensor(full, mesh, placements, src_data_rank=None)
        assert_same(distributed.to_local(), full.chunk(2, 1)[1].chunk(4, 1)[3], f"{columns} columns")
