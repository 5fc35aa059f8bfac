import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 6)
    columns = distribute_tensor(whole, make_mesh(2), [Shard(1)])
    assert_same(columns.cumsum(-1).full_tensor(), whole.cumsum(-1), "cumsum")
    assert_same(torch.stack([columns, columns], -1).full_tensor(), torch.stack([whole, whole], -1), "stack")
