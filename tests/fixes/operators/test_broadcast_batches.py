import itertools

import torch
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out
from tests.releases import needs_torch

# Each takes batches of 3 x 3 matrices.
PROGRAMS = {
    "solve": torch.linalg.solve,
    "solve_triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a),
    "lu_solve": lambda a, b: torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b),
}


def operand(mesh, batch, placement):
    return laid_out(mesh, torch.rand(*batch, 3, 3) + 3 * torch.eye(3), placement)


@isolated(gloo=2)
def test_batches_that_broadcast():
    mesh = make_mesh(2)
    batches = [((2,), (2,)), ((2,), (2, 2)), ((2, 2), (2,)), ((1,), (4,)), ((4,), (1,)), ((4,), ())]
    vectors = laid_out(mesh, torch.randn(4, 3), Shard(0))
    check("a batch of vectors", torch.linalg.solve, operand(mesh, (4,), Shard(0)), vectors)
    check("one vector", lambda a, b: torch.linalg.solve(a, b[0]), operand(mesh, (4,), Shard(0)), vectors)
    for (left, right), placement in itertools.product(batches, (Shard(0), Replicate())):
        a, b = operand(mesh, left, placement), operand(mesh, right, Shard(0))
        for name, program in PROGRAMS.items():
            check(f"{name} of {left} as {placement} and {right}", program, a, b)
        if len(left) == len(right):
            check(f"cross of {left} as {placement} and {right}", torch.linalg.cross, a, b)


@needs_torch("2.12", "these ops have no strategy")
@isolated(gloo=2)
def test_batches_that_line_up_stay_sharded():
    mesh = make_mesh(2)
    sides, _ = operand(mesh, (4, 3), Shard(0))
    for matrices, _ in (operand(mesh, (4, 1), Shard(0)), operand(mesh, (), Replicate())):
        result, collectives = with_collectives(PROGRAMS["solve_triangular"], matrices, sides)
        assert result.placements == (Shard(0),) and not collectives
