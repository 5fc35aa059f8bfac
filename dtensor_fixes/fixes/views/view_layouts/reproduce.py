import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    whole = torch.randn(6, 2)
    rows = distribute_tensor(whole, make_mesh(2, 2), [Shard(0), Shard(0)])
    assert_same(rows.reshape(12).full_tensor(), whole.reshape(12), "six rows over four ranks, flattened")
