"""`written_by_0_1_0` is `state_of` a 3 x 2 mesh, as dtensor-fixes 0.1.0 saved it on torch 2.10.0."""

from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import needs_torch
from tests.strided_oracle import fsdp_over_tp, interleaved, numbered, strided

FOLDER = Path(__file__).with_name("written_by_0_1_0")
FULL = {"seven": numbered(7, 2), "thirteen": numbered(13, 2), "fused": numbered(12, 2), "grid": numbered(5, 7)}


def state_of(mesh):
    return {
        "seven": fsdp_over_tp(FULL["seven"], mesh).weight.detach(),
        "thirteen": fsdp_over_tp(FULL["thirteen"], mesh).weight.detach(),
        "fused": interleaved(FULL["fused"], mesh["tp"], [strided(0, 3)]),
        "grid": interleaved(FULL["grid"], mesh, [Shard(0), strided(1, 2)]),
    }


@isolated()
def test_into_plain_tensors():
    state = {name: torch.zeros_like(full) for name, full in FULL.items()}
    dcp.load(state, checkpoint_id=FOLDER, no_dist=True)
    for name, full in FULL.items():
        assert_same(state[name], full, name)


@needs_torch("2.10", "a _StridedShard must be followed by a Shard")
@isolated(gloo=6)
def test_into_the_layouts_that_it_was_saved_from():
    saved = state_of(make_mesh(3, 2, names=("dp", "tp")))
    state = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    dcp.load(state, checkpoint_id=FOLDER)
    for name, tensor in saved.items():
        assert_same(state[name].to_local(), tensor.to_local(), name)
