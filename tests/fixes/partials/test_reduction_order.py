import itertools

import pytest
import torch
from torch.distributed.tensor import Replicate, Shard
from torch.linalg import vector_norm

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, run_on_mesh

REDUCTIONS = {
    **{name: getattr(torch, name) for name in ("sum", "mean", "amax", "amin", "prod")},
    **{f"norm {order}": lambda x, dim, order=order: vector_norm(x, order, dim) for order in (2, 3, 1, 0, torch.inf)},
}
COMMON = ["sum", "mean", "amax", "amin", "prod", "norm 2"]


@pytest.mark.parametrize(
    ("shape", "firsts", "seconds"),
    [((2, 2), COMMON, COMMON), ((3, 2), ["mean", "amax", "norm 3", "norm 1", "norm 0"], ["sum", "norm 0", "norm inf"])],
    ids=["2x2", "3x2"],
)
def test_one_reduction_after_another(shape, firsts, seconds):
    def on_mesh(mesh):
        grid = laid_out(mesh, torch.randn(5, 7), Shard(0), Shard(1))
        for first in firsts:
            once = [REDUCTIONS[first](tensor, 0) for tensor in grid]
            for second in seconds:
                check(f"{first}, then {second}", lambda x, second=second: REDUCTIONS[second](x, 0), once)
        check_with_gradient("mean of sums", lambda x: x.sum(0).mean(), grid)
        check_with_gradient("sum of squared means", lambda x: x.mean(1).square().sum(), grid)

    run_on_mesh(shape, on_mesh)


@isolated(gloo=3)
def test_any_all_and_indices():
    mesh = make_mesh(3)
    flags = laid_out(mesh, torch.tensor([[1, 1, 0], [1, 0, 0], [1, 1, 0]]).bool(), Shard(0))
    for first, second in itertools.product((torch.any, torch.all), (torch.any, torch.all, torch.sum)):
        check(f"{first.__name__}, then {second.__name__}", lambda x, f=first, g=second: g(f(x, 0)), flags)
    check("index of the maximum", lambda x: x.max(0).indices, laid_out(mesh, torch.randn(6, 2), Shard(0)))


@isolated(gloo=3)
def test_extrema_over_an_empty_shard():
    rows = laid_out(make_mesh(3), torch.randn(4, 2), Shard(0))
    for name in ("amax", "amin", "norm inf"):
        check(name, lambda x, name=name: REDUCTIONS[name](x, 0), rows)
    check("max", torch.max, rows)


@isolated(gloo=2)
def test_an_empty_list_of_dims_means_all():
    rows = laid_out(make_mesh(2), torch.randn(4, 2), Shard(0))
    for name in ("sum", "mean", "amax", "norm 2"):
        check(name, lambda x, name=name: REDUCTIONS[name](x, []), rows)


@isolated(fake=4)
def test_reductions_that_commute_cost_what_they_did():
    mesh = make_mesh(2, 2)
    grid, _ = laid_out(mesh, torch.randn(6, 8), Shard(0), Shard(1))
    replicated, _ = laid_out(mesh, torch.randn(6, 8), Replicate(), Replicate())

    def collectives():
        programs = [
            lambda name=name: REDUCTIONS[name](REDUCTIONS[name](grid, 0), 0) for name in ("sum", "mean", "amax")
        ]
        programs.append(lambda: torch.nn.utils.get_total_norm([grid, replicated, grid], foreach=True))
        return [with_collectives(lambda program=program: program().full_tensor())[1] for program in programs]

    with dtensor_fixes.disabled():
        stock = collectives()
    assert collectives() == stock
