import pytest
import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, pending, pending_norm
from tests.releases import needs_torch


def check_in_place(label, program, written, *others):
    placements, alias = written[0].placements, written[0].to_local()
    assert check(label, program, written, *others) is written[0]
    assert written[0].placements == placements
    assert written[0].to_local().data_ptr() == alias.data_ptr()


@isolated(gloo=2)
def test_nonlinear_ops_on_a_partial():
    mesh = make_mesh(2)
    for name, x in {"sum": pending(mesh, "sum"), "max": pending(mesh, "max"), "norm": pending_norm(mesh)}.items():
        check_in_place(f"{name} += 1", lambda x: x.add_(1), x)
        check_in_place(f"{name}.neg_()", torch.Tensor.neg_, x)
        check_in_place(f"{name}.pow_(2)", lambda x: x.pow_(2), x)
        check_in_place(f"foreach on {name}", lambda x: (torch._foreach_sqrt_([x]), x)[1], x)
    check_with_gradient("exp_", lambda x: x.sum(0).exp_(), laid_out(mesh, torch.randn(4, 3), Shard(0)))


@isolated(gloo=4)
def test_ops_along_a_sharded_dimension():
    mesh = make_mesh(2, 2)
    for placements in ([Shard(0), Shard(1)], [_StridedShard(0, split_factor=2), Shard(0)]):
        x = laid_out(mesh, torch.randn(7, 5), *placements)
        for dim in (1, 0, -1):  # Each has a plan of its own.
            check_in_place(f"cumsum_({dim})", lambda x, dim=dim: x.cumsum_(dim), x)
        index = laid_out(mesh, torch.tensor([4, 0, 0, 2, 1, 6, 6]), Shard(0), Replicate())
        source = laid_out(mesh, torch.randn(7, 5), *placements)
        check_in_place("index_add_", lambda x, index, source: x.index_add_(0, index, source), x, index, source)
    operands = [laid_out(mesh, torch.randn(5, 6)), laid_out(mesh, torch.randn(6), Shard(0), Replicate())]
    check_in_place("addmv_", torch.Tensor.addmv_, laid_out(mesh, torch.randn(5)), *operands)


@isolated(gloo=2)
def test_a_scan_across_the_shards_needs_no_collective():
    x, _ = laid_out(make_mesh(2), torch.randn(4, 3), Shard(0))
    assert with_collectives(x.cumsum_, 1)[1] == {}


@pytest.mark.parametrize(
    "foreach", [False, pytest.param(True, marks=needs_torch("2.11", "its lists are not unwrapped"))]
)
@isolated(gloo=2)
def test_adafactor(foreach):
    mesh = make_mesh(2)
    weights = [torch.nn.Parameter(each) for each in laid_out(mesh, torch.randn(5, 4), Shard(0))]
    for weight, gradient in zip(weights, laid_out(mesh, torch.randn(5, 4), Shard(0))):
        weight.grad, optimizer = gradient, torch.optim.Adafactor([weight], lr=0.1, foreach=foreach)
        optimizer.step(), optimizer.step()
    assert_same(*weights)
