import torch
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("a strided shard can only stand for FSDP over tensor parallelism")
    whole = torch.randn(8, 3)
    assert_same(
        distribute_tensor(whole, make_mesh(2), [_StridedShard(0, split_factor=2)]).full_tensor(), whole, "gathered rows"
    )
