import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard is still a Shard")
    whole = torch.randn(8, 3)
    rows = distribute_tensor(whole, make_mesh(2, 2), [_StridedShard(0, split_factor=2), Shard(0)])
    assert_same(rows.softmax(0), whole.softmax(0), "softmax")
    assert_same(rows.cumsum(0), whole.cumsum(0), "cumsum")
