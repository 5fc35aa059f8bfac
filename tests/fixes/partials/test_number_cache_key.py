import itertools

import torch
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, pending

PROGRAMS = {
    "add": torch.add,
    "sub": torch.sub,
    "sub from": lambda total, scalar: torch.sub(scalar, total[1:]),
    "add_": lambda total, scalar: total.clone().add_(scalar),
    "copy_": lambda total, scalar: total.clone().copy_(scalar),
    "floor_divide": torch.floor_divide,
}


@isolated(gloo=4)
def test_a_number_and_a_scalar_tensor_in_either_order():
    mesh = make_mesh(2, 2)
    kinds = [(3, torch.int64), (2.5, torch.float64)]
    # Each order has a size of its own, and so starts with no plan.
    for (number, dtype), (size, order) in itertools.product(kinds, [(2, 1), (4, -1)]):
        total = pending(mesh, "sum", (size,), dtype)
        scalars = [(number, number), laid_out(mesh, torch.tensor(number, dtype=dtype))][::order]
        for (name, program), scalar in itertools.product(PROGRAMS.items(), scalars):
            check(f"{name} of {size} and {scalar[1]!r}", program, total, scalar)


@isolated(gloo=2)
def test_a_scalar_tensor_is_still_split():
    mesh = make_mesh(2)
    for dtype in (torch.float32, torch.float64):
        total, scalar = pending(mesh, "sum", dtype=dtype)[0], laid_out(mesh, torch.tensor(2.5, dtype=dtype))[0]
        result, collectives = with_collectives(torch.add, total, scalar)
        assert result.placements[0].is_partial() and not collectives


@isolated(gloo=2)
def test_a_number_divided_by_a_pending_sum():
    x = laid_out(make_mesh(2), torch.rand(4, 3) + 1, Shard(0))
    check_with_gradient("both sides", lambda x: x.sum(0) / 2.0 + torch.div(2.0, x.sum(0)), x)
