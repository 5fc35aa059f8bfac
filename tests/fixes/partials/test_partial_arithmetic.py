"""partial-arithmetic, negative-norm-partial and partial-split-order."""

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, pending, pending_norm
from tests.releases import TORCH

BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "maximum": torch.maximum,
    "cat": lambda x, y: torch.cat([x, y]),
}


@isolated(gloo=3)
def test_ops_on_two_pending_reductions():
    mesh = make_mesh(3)
    operands = {reduction: pending(mesh, reduction) for reduction in ("sum", "avg", "max")}
    operands["norm"] = pending_norm(mesh)
    for name, op in BINARY.items():
        for first, x in operands.items():
            for second in ("sum", "norm"):
                check(f"{name} of {first} and {second}", op, x, operands[second])


@isolated(gloo=3)
def test_ops_with_numbers():
    mesh = make_mesh(3)
    for name, x in {"sum": pending(mesh, "sum"), "norm": pending_norm(mesh), "3-norm": pending_norm(mesh, 3)}.items():
        check(f"{name} + 1", lambda x: x + 1, x)
        check(f"{name} * 2", lambda x: x * 2, x)
        check(f"{name} * -2", lambda x: x * -2, x)  # its plan may be the cached one for 2
        check(f"foreach {name} + 1", lambda x: torch._foreach_add([x, x], 1)[1], x)
        check(f"{name} beside negatives", lambda x, y: torch.stack([x, y]), x, laid_out(mesh, -torch.rand(4)))
    check_with_gradient("sum + 1", lambda x: (x.sum(0) + 1).square(), laid_out(mesh, torch.randn(5, 2), Shard(0)))
    if TORCH >= (2, 12):
        check("threshold", lambda x: torch.threshold(x, 0.5, 9.0), pending(mesh, "max", (20,)))


@isolated(gloo=6)
def test_two_mesh_dimensions():
    mesh = make_mesh(3, 2)
    check("sum + product", torch.add, pending(mesh, "sum"), pending(mesh, "product", mesh_dim=1))
    grid = laid_out(mesh, torch.randn(6, 4), Shard(0), Shard(1))
    check("pad", lambda x: torch.nn.functional.pad(x, (1, 2), value=3.0), pending(mesh, "sum", mesh_dim=1))
    check("new_ones", lambda x: x.sum(0).new_ones(4), grid)
    check("index_select", lambda x, at: x.sum(0).index_select(0, at), grid, laid_out(mesh, torch.tensor([3, 0, 1])))


@isolated(fake=2)
def test_linear_ops_need_no_collective():
    mesh = make_mesh(2)
    (x, _), (y, _), (scale, _) = pending(mesh, "sum"), pending(mesh, "sum"), laid_out(mesh, torch.randn(4))
    result, collectives = with_collectives(lambda: ((x + y) * scale * 2).sum())
    assert result.placements[0].is_partial() and not collectives


@isolated(gloo=4)
def test_a_sum_beside_a_shard_of_the_same_mesh_dimension():
    """The operand with the most shards leads, and the other is to follow it into its Partial."""
    mesh, term = make_mesh(2, 2), torch.randn(4, 8)
    rows = DTensor.from_local(term.chunk(2)[mesh.get_local_rank(0)].clone(), mesh, [Shard(0), Partial()]), 2 * term
    interleaved = [_StridedShard(1, split_factor=2)] if TORCH >= (2, 11) else []
    for placement in (Shard(0), Shard(1), *interleaved):
        other = laid_out(mesh, torch.randn(4, 8), Replicate(), placement)
        check(f"add {placement}", torch.add, rows, other)
        check(f"sub_ {placement}", lambda x, y: x.clone().sub_(y), rows, other)
        check(f"copy_ {placement}", lambda x, y: x.clone().copy_(y), rows, other)
        check(f"foreach {placement}", lambda x, y: torch._foreach_add([x, y], [y, x])[0], rows, other)
        check_with_gradient(f"add {placement}", lambda y: rows[0 if isinstance(y, DTensor) else 1] + y, other)


@isolated(gloo=2)
def test_a_flattened_shard_follows_a_sum_as_on_stock():
    if TORCH < (2, 12):
        return  # A view cannot flatten such a shard.
    mesh = make_mesh(2)
    bias = laid_out(mesh, torch.randn(3, 4), Shard(1))
    x, weight = laid_out(mesh, torch.randn(2, 6), Shard(1)), laid_out(mesh, torch.randn(6, 12), Shard(0))

    def linear(bias, x, weight):
        return torch.addmm(bias.view(12), x, weight)

    check("addmm", linear, bias, x, weight)
    patched, collectives = with_collectives(linear, bias[0], x[0], weight[0])
    with dtensor_fixes.disabled():
        stock, stock_collectives = with_collectives(linear, bias[0], x[0], weight[0])
    assert (patched.placements, len(collectives)) == (stock.placements, len(stock_collectives))
