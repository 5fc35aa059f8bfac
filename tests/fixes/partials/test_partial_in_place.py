import torch

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out, pending


@isolated(gloo=3)
def test_fill():
    mesh = make_mesh(3)
    for name, x in {
        "sum": pending(mesh, "sum"),
        "max": pending(mesh, "max"),
        "integers": pending(mesh, "sum", dtype=torch.int64),
    }.items():
        for value in (0, 7):  # the second call uses the plan that the first one cached
            result, collectives = with_collectives(x[0].fill_, value)
            assert result.placements == x[0].placements and not collectives
            assert_same(result, torch.full_like(x[1], value), name)

    def fill_part(x):
        x[1:3].fill_(2)
        return x

    check("a view", fill_part, pending(mesh, "sum"))


@isolated(gloo=2)
def test_foreach_updates_each_tensor_once():
    def scale(*tensors):
        torch._foreach_mul_(list(tensors), 0.5)
        return torch.stack(tensors)

    mesh = make_mesh(2)
    check("foreach", scale, pending(mesh, "sum"), laid_out(mesh, torch.randn(4)), pending(mesh, "sum"))
