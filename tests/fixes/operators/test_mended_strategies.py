"""Fixes that take unsound options out of a strategy."""

import itertools

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Partial, Replicate, Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, pending
from tests.releases import needs_torch


def has_acted(fix_id):
    return any(effect.id == fix_id for effect in dtensor_fixes.effects())


@needs_torch("2.10", "logsumexp has no strategy")
@isolated(gloo=2)
def test_logsumexp_along_every_dimension():
    mesh, whole = make_mesh(2), torch.randn(3, 4, 5)
    check("rows", lambda x: x.logsumexp(1, keepdim=True), laid_out(mesh, whole, Shard(0)))
    assert not has_acted("logsumexp-keepdim")
    for sharded, dims, keepdim in itertools.product(range(3), ([0], [1], [-1], [0, 2]), (False, True)):
        pair = laid_out(mesh, whole, Shard(sharded))
        check(f"{sharded} {dims} {keepdim}", lambda x, d=dims, k=keepdim: x.logsumexp(d, k), pair)
    result, collectives = with_collectives(lambda x: x.logsumexp(0, True), laid_out(mesh, whole, Shard(2))[0])
    assert result.placements == (Shard(2),) and not collectives
    assert has_acted("logsumexp-keepdim")


@isolated(gloo=2)
def test_an_index_that_is_shorter_than_its_tensor():
    mesh, whole, source = make_mesh(2), torch.randn(6, 3), torch.randn(4, 2)
    index = torch.tensor([[0, 1], [2, 0], [1, 1], [0, 2]])
    for placement in (Replicate(), Shard(0)):
        assert not has_acted("gather-pairing")
        x, at, values = (laid_out(mesh, each, placement) for each in (whole, index, source))
        check("gather", lambda x, at: x.gather(1, at), x, at)
        check("scatter_add", lambda x, at, values: x.scatter_add(1, at, values), x, at, values)
        check("scatter_add_", lambda x, at, values: x.clone().scatter_add_(1, at, values), x, at, values)
    assert has_acted("gather-pairing")


@isolated(gloo=2)
def test_an_index_of_the_same_length_stays_sharded():
    mesh = make_mesh(2)
    x, at = (laid_out(mesh, each, Shard(0)) for each in (torch.randn(4, 3), torch.tensor([[0], [2], [1], [0]])))
    check("gather", lambda x, at: x.gather(1, at), x, at)
    assert not with_collectives(torch.gather, x[0], 1, at[0])[1]


@isolated(gloo=3)
def test_extrema_with_an_empty_shard():
    mesh = make_mesh(3)
    programs = {
        "max": torch.max,
        "amin": lambda x: x.amin(0),
        "infinity norm": lambda x: torch.linalg.vector_norm(x, torch.inf),
        "foreach": lambda x: torch._foreach_norm([x, x.t()], torch.inf)[1],
        "aminmax": lambda x: x.aminmax(dim=0).max,
        "dist": lambda x: torch.dist(x, x * 2, torch.inf),
    }
    full = check("five rows", torch.max, laid_out(mesh, torch.randn(5, 6), Shard(0)))
    assert full.placements == (Partial("max"),) and not has_acted("empty-shard-extrema")
    for name, program in programs.items():
        check(name, program, laid_out(mesh, torch.randn(4, 6), Shard(0)))
    assert has_acted("empty-shard-extrema")


@isolated(gloo=2)
def test_stacking_the_result_of_a_lookup():
    mesh = make_mesh(2)
    table, tokens = laid_out(mesh, torch.randn(8, 3), Shard(0)), laid_out(mesh, torch.tensor([7, 1, 4]))
    others = {"replicated": laid_out(mesh, torch.randn(3, 3)), "pending": pending(mesh, "sum", (3, 3))}
    for name, other in others.items():
        check(name, lambda w, at, x: torch.stack([F.embedding(at, w), x]), table, tokens, other)
        check(name, lambda w, at, x: torch.stack([x, F.embedding(at, w), x]), table, tokens, other)


@isolated(gloo=2)
def test_only_frequencies_keep_the_tokens_from_being_sharded():
    mesh, whole = make_mesh(2), torch.tensor([[1, 2], [1, 1]])
    for dim, by_frequency in itertools.product((0, 1), (False, True)):
        tokens, _ = laid_out(mesh, whole, Shard(dim))

        def look_up(table, tokens=tokens, by_frequency=by_frequency):
            return F.embedding(
                tokens if hasattr(table, "placements") else whole, table, scale_grad_by_freq=by_frequency
            )

        check_with_gradient(f"{dim} {by_frequency}", look_up, laid_out(mesh, torch.randn(4, 3)))
        assert has_acted("embedding-frequencies") == (by_frequency or dim == 1)


@isolated(gloo=2)
def test_writing_the_result_of_a_lookup_into_a_pending_sum():
    mesh = make_mesh(2)
    table, tokens = laid_out(mesh, torch.randn(8, 3), Shard(0)), laid_out(mesh, torch.tensor([7, 1, 4]))
    for write in (torch.Tensor.add_, torch.Tensor.sub_, torch.Tensor.copy_):
        target = pending(mesh, "sum", (3, 3))
        check(write.__name__, lambda w, at, x, write=write: (write(x, F.embedding(at, w)), x)[1], table, tokens, target)


@needs_torch("2.12", "the solvers have no strategy")
@isolated(gloo=2)
def test_a_mesh_dimension_of_one_rank_keeps_stocks_plan():
    mesh = make_mesh(1, 2)
    matrices = laid_out(mesh, torch.randn(2, 3, 3) + 4 * torch.eye(3), Replicate(), Shard(0))
    sides = laid_out(mesh, torch.randn(2, 3, 2), Shard(0), Shard(0))
    gradient, tokens = (
        laid_out(mesh, each, Shard(0), Replicate()) for each in (torch.randn(3, 2), torch.tensor([1, 1, 0]))
    )
    calls = [
        (lambda a, b: torch.linalg.solve_triangular(a, b, upper=True), matrices, sides),
        (lambda g, at: torch.ops.aten.embedding_dense_backward(g, at, 4, -1, True), gradient, tokens),
    ]

    def plans():
        outcomes = [with_collectives(program, first[0], second[0]) for program, first, second in calls]
        return [(result.placements, collectives) for result, collectives in outcomes]

    for call in calls:
        check("patched", *call)
    patched = plans()
    dtensor_fixes.revert()
    assert patched == plans()
