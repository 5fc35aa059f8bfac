import pytest
import torch

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out, pending, pending_norm
from tests.releases import TORCH, needs_torch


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


@pytest.mark.skipif(TORCH > (2, 9), reason="later releases refuse these ops")
@isolated(gloo=2)
def test_nonlinear_ops_are_written_back():
    mesh = make_mesh(2)
    for name, x in {"sum": pending(mesh, "sum"), "max": pending(mesh, "max"), "norm": pending_norm(mesh)}.items():
        check(f"{name} += 1", lambda x: x.add_(1), x)
        check(f"{name}.neg_()", torch.Tensor.neg_, x)
        check(f"{name}.relu_()", torch.Tensor.relu_, x)


@needs_torch("2.10", "nothing is refused")
@isolated(gloo=2)
def test_what_torch_refuses_leaves_the_tensor_as_it_was():
    x, whole = pending(make_mesh(2), "sum", (16,))
    with pytest.raises(RuntimeError, match="in-place operations that require placement changes"):
        x.relu_()
    assert_same(x, whole)
