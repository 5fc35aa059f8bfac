"""A full state dict that only rank 0 has loads into a fused weight."""

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    mesh, full = make_mesh(2), torch.arange(24.0).view(12, 2)
    rows = torch.cat([half.chunk(2)[mesh.get_rank()] for half in full.chunk(2)])
    fused = DTensor.from_local(torch.zeros_like(rows), mesh, [_StridedShard(0, split_factor=2)])
    layer = torch.nn.Linear(2, 12, bias=False)
    layer.weight = torch.nn.Parameter(fused)

    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(layer, {"weight": full} if mesh.get_rank() == 0 else {}, options=options)
    assert_same(layer.state_dict()["weight"].to_local(), rows, "rows loaded")
