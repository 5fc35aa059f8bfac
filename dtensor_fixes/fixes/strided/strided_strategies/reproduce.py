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
    assert_same(rows.t().sum(0).full_tensor(), whole.t().sum(0), "sum of the transpose")
    if torch.__version__ >= "2.11":  # before, planning it raises
        assert_same(rows.softmax(0).full_tensor(), whole.softmax(0), "softmax")
