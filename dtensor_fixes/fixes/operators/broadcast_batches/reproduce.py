import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.12":
        raise NotApplicable("these ops have no strategy before torch 2.12")
    mesh, matrices, sides = make_mesh(2), torch.rand(2, 3, 3) + 3 * torch.eye(3), torch.randn(2, 2, 3, 1)
    got = torch.cholesky_solve(*(distribute_tensor(each, mesh, [Shard(0)]) for each in (sides, matrices)))
    assert_same(got.full_tensor(), torch.cholesky_solve(sides, matrices))

    square = torch.rand(4, 3, 3) + 3 * torch.eye(3)
    factors, pivots = torch.linalg.lu_factor(square[:2])
    for op, operands in [
        (torch.linalg.solve, (square[:2], sides)),  # fewer batch dims
        (torch.linalg.solve, (square[:1], square)),  # a batch of one
        (torch.linalg.solve, (square, torch.randn(4, 3))),  # a batch of vectors
        (torch.linalg.lu_solve, (factors, pivots, sides)),
        (torch.linalg.cross, (square[:1], square)),
        (torch.linalg.inv, (square,)),  # shares the strategy, and does not broadcast
    ]:
        got = op(*(distribute_tensor(operand, mesh, [Shard(0)]) for operand in operands))
        assert_same(got.full_tensor(), op(*operands), op.__name__)

    # Matrices stay whole beside sharded sides only if they broadcast.
    sharded = distribute_tensor(square, mesh, [Shard(0)])
    for triangles in (square.triu(), square[:1].triu()):
        got = torch.linalg.solve_triangular(distribute_tensor(triangles, mesh, [Replicate()]), sharded, upper=True)
        if len(triangles) == 1:
            assert got.placements == (Shard(0),)
        assert_same(got.full_tensor(), torch.linalg.solve_triangular(triangles, square, upper=True))
