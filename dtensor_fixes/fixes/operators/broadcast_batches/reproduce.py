import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, matrices, sides = make_mesh(2), torch.rand(2, 3, 3) + 3 * torch.eye(3), torch.randn(2, 2, 3, 1)
    got = torch.cholesky_solve(*(distribute_tensor(each, mesh, [Shard(0)]) for each in (sides, matrices)))
    assert_same(got, torch.cholesky_solve(sides, matrices))
