import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.12":
        raise NotApplicable("these ops have no strategy before torch 2.12")
    mesh, matrices, sides = make_mesh(2), torch.rand(2, 3, 3) + 3 * torch.eye(3), torch.randn(2, 2, 3, 1)
    got = torch.cholesky_solve(*(distribute_tensor(each, mesh, [Shard(0)]) for each in (sides, matrices)))
    assert_same(got.full_tensor(), torch.cholesky_solve(sides, matrices))
