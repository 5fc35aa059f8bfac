"""full_tensor() of an FSDP + TP parameter is the parameter, also when its rows do not divide evenly."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    layer = torch.nn.Linear(2, 6, bias=False)
    full = layer.weight.detach().clone()
    parallelize_module(layer, mesh["tp"], ColwiseParallel(), src_data_rank=None)
    fully_shard(layer, mesh=mesh["dp"])
    assert_same(layer.weight.detach().full_tensor(), full, "full_tensor")
