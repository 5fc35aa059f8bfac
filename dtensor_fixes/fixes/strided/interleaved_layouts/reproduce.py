import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if not issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard is no longer a Shard")
    whole = torch.arange(20.0).view(10, 2)
    fused = distribute_tensor(whole, make_mesh(2), [_StridedShard(0, split_factor=3)], src_data_rank=None)
    assert_same(fused.full_tensor(), whole, "ten rows in three groups")
