"""An uneven interleaved shard can be copied aside, which is the first step of async_save."""

import torch
from torch.distributed.checkpoint._state_dict_stager import StateDictStager
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    fused = distribute_tensor(torch.randn(9, 2), make_mesh(2), [_StridedShard(0, split_factor=3)], src_data_rank=None)
    rows = fused.to_local().clone()
    staged = StateDictStager().stage({"w": fused})["w"]
    fused.to_local().zero_()
    assert staged.placements == fused.placements
    assert_same(staged.to_local(), rows.cpu(), "rows staged")
