"""A fused weight that fully_shard cuts again along its interleaved dimension keeps its rows in place."""

import warnings

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh, layer = make_mesh(2, 2, names=("dp", "tp")), torch.nn.Linear(2, 24, bias=False)
    whole = torch.arange(48.0).view(24, 2)
    fused = distribute_tensor(whole, mesh["tp"], [_StridedShard(0, split_factor=3)], src_data_rank=None)
    layer.weight = torch.nn.Parameter(fused)
    warnings.filterwarnings("ignore", "fully_shard has cut")
    fully_shard(layer, mesh=mesh["dp"])
    assert_same(layer.weight.detach(), whole, "the gathered weight")
