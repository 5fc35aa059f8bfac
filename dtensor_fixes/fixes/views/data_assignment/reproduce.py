import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    weight = torch.nn.Parameter(distribute_tensor(whole, make_mesh(2), [Shard(0)], src_data_rank=None))
    weight.data = weight.data * 2
    assert_same(weight.to_local(), whole[:2] * 2, "the first rank's rows")
