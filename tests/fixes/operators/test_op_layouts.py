"""strided-strategies, strided-interleaved, view-layouts, mask-partial and negative-dims."""

import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out
from tests.releases import TORCH, needs_torch

ALONG_ROWS = {
    "softmax": lambda x: x.softmax(0),
    "cumsum": lambda x: x.cumsum(0),
    "var": lambda x: x.var(0),
    "cat": lambda x: torch.cat([x, x]),
    "stack": lambda x: torch.stack([x, x]),
    "select": lambda x: x[3],
}


@needs_torch("2.10", "a _StridedShard is a Shard to every strategy")
@isolated(gloo=6)
def test_ops_along_the_rows_of_fsdp_over_tensor_parallelism():
    rows = laid_out(make_mesh(3, 2), torch.randn(12, 5), _StridedShard(0, split_factor=2), Shard(0))
    for name in ALONG_ROWS if TORCH >= (2, 11) else ("stack", "select"):  # 2.10 raises when it plans the others
        check(name, ALONG_ROWS[name], rows)
    result, collectives = with_collectives(lambda x: (x * x).softmax(1), rows[0])
    assert result.placements == rows[0].placements and not collectives


@needs_torch("2.11", "interleaved rows cannot be redistributed")
@isolated(gloo=2)
def test_interleaved_rows():
    mesh = make_mesh(2)
    rows = laid_out(mesh, torch.randn(8, 3), _StridedShard(0, split_factor=2))
    for name, op in ALONG_ROWS.items():
        check(name, op, rows)
    check("flatten", torch.flatten, laid_out(mesh, torch.randn(6, 2), _StridedShard(0, split_factor=2)))


@isolated(gloo=4)
def test_rows_that_are_sharded_twice():
    mesh = make_mesh(2, 2)
    check("uneven reshape", lambda x: x.reshape(-1), laid_out(mesh, torch.randn(6, 2), Shard(0), Shard(0)))
    table = laid_out(mesh, torch.randn(8, 3), Shard(0), Shard(0))
    _, collectives = with_collectives(table[0].view, 24)
    assert not collectives
    check("embedding", torch.embedding, table, laid_out(mesh, torch.tensor([7, 0, 2, 5])))


@isolated(gloo=2)
def test_ops_on_a_lookup():
    mesh = make_mesh(2)
    table, tokens = laid_out(mesh, torch.randn(8, 4), Shard(0)), laid_out(mesh, torch.tensor([7, 0, 1, 2]), Replicate())
    rows, collectives = with_collectives(torch.embedding, table[0], tokens[0])
    assert not collectives
    check("scaled", lambda x: x * 2, (rows, table[1][tokens[1]]))
    check("transposed", lambda table, tokens: torch.embedding(table, tokens).t(), table, tokens)
    check("summed", lambda table, tokens: torch.embedding(table, tokens).sum(0), table, tokens)
    check("shifted", lambda t, i, y: torch.embedding(t, i) + y, table, tokens, laid_out(mesh, torch.randn(4, 4)))


@isolated(gloo=2)
def test_negative_dims():
    mesh = make_mesh(2)
    for sharded in (0, 1):
        x = laid_out(mesh, torch.randn(4, 4), Shard(sharded))
        for dim in (-1, -2):
            check(f"cumsum {dim}", lambda x, dim=dim: x.cumsum(dim), x)
            check(f"stack {dim}", lambda x, dim=dim: torch.stack([x, x], dim), x)
            check(
                f"select {dim}", lambda x, i, dim=dim: x.index_select(dim, i), x, laid_out(mesh, torch.tensor([3, 0]))
            )
