import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh = make_mesh(2, 2, names=("outer", "inner"))
    mesh._flatten("both")
    full = torch.randn(9, 3)
    assert_same(distribute_tensor(full, mesh, [Shard(0), Shard(0)]).full_tensor(), full, "9 rows gathered from 2x2")
