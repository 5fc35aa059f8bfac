"""The rules that depend on sizes hold for symbolic sizes too, and guard on no more than their answer."""

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import laid_out
from tests.releases import needs_torch

pytestmark = needs_torch("2.10", "a graph is guarded on the whole spec, and so serves one shape")


def counting_graphs(program):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return compiled(program, dynamic=True, backend=backend), graphs


@isolated(gloo=3)
def test_an_empty_shard():
    mesh = make_mesh(3)
    maxima, graphs = counting_graphs(lambda x: x.amax(0))
    for rows in (9, 11, 12, 4):
        x, whole = laid_out(mesh, torch.randn(rows, 2), Shard(0))
        assert_same(maxima(x), whole.amax(0), f"{rows} rows")
        assert rows == 4 or len(graphs) == 1

    (table, whole), (ids, plain_ids) = laid_out(mesh, torch.randn(4, 5), Shard(0)), laid_out(mesh, torch.tensor([3, 0]))
    lookup = compiled(lambda ids, table: F.embedding(ids, table).redistribute(placements=[Replicate()]), dynamic=True)
    assert_same(lookup(ids, table), whole[plain_ids], "a lookup")


@isolated(gloo=4)
def test_reshaping_a_dimension_that_is_cut_twice():
    mesh = make_mesh(2, 2)
    flatten, _ = counting_graphs(lambda x: x.reshape(-1) * 2)
    split_columns, graphs = counting_graphs(lambda x: x.reshape(len(x), 2, -1) * 2)
    for rows in (16, 10, 14):
        x, whole = laid_out(mesh, torch.randn(rows, 6), Shard(0), Shard(0))
        assert_same(flatten(x), whole.reshape(-1) * 2, f"{rows} rows")
        assert_same(split_columns(x), whole.reshape(rows, 2, -1) * 2, f"the columns of {rows} rows")
    assert len(graphs) <= 2  # torch itself tells even from uneven


@isolated(gloo=2)
def test_shapes_that_leave_a_rank_the_same_shard():
    mesh = make_mesh(2)
    for dynamic in (False, None):
        centred = compiled(lambda x: x - x.sum(0) / len(x), dynamic=dynamic)
        for rows in (7, 8, 7):
            x, whole = laid_out(mesh, torch.randn(rows, 3), Shard(0))
            assert_same(centred(x), whole - whole.mean(0), f"{rows} rows, dynamic={dynamic}")
