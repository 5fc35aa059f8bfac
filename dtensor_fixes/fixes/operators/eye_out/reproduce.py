import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2, rank=1)
def reproduce() -> None:
    weight = distribute_tensor(torch.randn(4, 4), make_mesh(2), [Shard(0)], src_data_rank=None)
    torch.nn.init.eye_(weight)
    assert_same(weight.to_local(), torch.eye(4)[2:], "the second rank's rows")
