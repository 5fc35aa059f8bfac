"""GPT-2's vocabulary, sharded by FSDP over TP, loads from a checkpoint the rows that fully_shard gave the rank."""

import tempfile

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=8, rank=7)
def reproduce() -> None:
    mesh = make_mesh(4, 2, names=("dp", "tp"))
    layer = torch.nn.Linear(2, 50257, bias=False)
    plain = {"weight": layer.weight.detach().clone()}
    parallelize_module(layer, mesh["tp"], ColwiseParallel(), src_data_rank=None)
    fully_shard(layer, mesh=mesh["dp"])

    state = layer.state_dict()
    held = state["weight"].to_local().clone()
    state["weight"].to_local().zero_()
    with tempfile.TemporaryDirectory() as folder:
        dcp.save(plain, checkpoint_id=folder, no_dist=True)
        dcp.load(state, checkpoint_id=folder, no_dist=True)
    assert_same(state["weight"].to_local(), held, "rows loaded")
