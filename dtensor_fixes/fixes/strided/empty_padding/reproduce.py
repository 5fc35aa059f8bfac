import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(5, 3)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    assert_same(rows[:, :0].full_tensor(), whole[:, :0])
