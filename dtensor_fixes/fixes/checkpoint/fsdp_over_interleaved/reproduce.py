"""A fused weight that fully_shard cuts again along its interleaved dimension does not load the wrong rows."""

import tempfile
import warnings

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=4)
def reproduce() -> None:
    mesh, layer = make_mesh(2, 2, names=("dp", "tp")), torch.nn.Linear(2, 12, bias=False)
    plain = {"weight": layer.weight.detach().clone()}
    fused = distribute_tensor(layer.weight.detach(), mesh["tp"], [_StridedShard(0, split_factor=3)], src_data_rank=None)
    layer.weight = torch.nn.Parameter(fused)
    warnings.filterwarnings("ignore", "fully_shard has cut")
    fully_shard(layer, mesh=mesh["dp"])

    state = layer.state_dict()
    held = state["weight"].to_local().clone()
    with tempfile.TemporaryDirectory() as folder:
        dcp.save(plain, checkpoint_id=folder, no_dist=True)
        try:
            dcp.load(state, checkpoint_id=folder, no_dist=True)
        except dcp.CheckpointException as error:
            assert "shard_placement_fn" in str(error), error
    assert_same(state["weight"].to_local(), held, "rows loaded")
