"""A full state dict that only rank 0 has loads into a fused weight."""

from typing import Any

import torch
from torch.distributed._state_dict_utils import _distribute_tensors
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(fake=2, rank=1)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    mesh, full = make_mesh(2), torch.arange(24.0).view(12, 2)
    rows = torch.cat([half.chunk(2)[mesh.get_rank()] for half in full.chunk(2)])
    fused = DTensor.from_local(torch.zeros_like(rows), mesh, [_StridedShard(0, split_factor=2)])

    # The step of set_model_state_dict that follows the broadcast. The broadcast itself would need numpy.
    state: dict[str, Any] = {"weight": (fused, full)}
    _distribute_tensors(state, ["weight"], full.device)
    assert_same(state["weight"].to_local(), rows, "rows loaded")
