import pytest
import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import local_map
from torch.utils._python_dispatch import TorchDispatchMode

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import check_with_gradient, laid_out
from tests.releases import TORCH


def by_rows(function, mesh):
    return local_map(function, [Shard(0)], ([Shard(0)],), device_mesh=mesh, redistribute_inputs=True)


def row_of_sums(local):
    return local.sum(0, keepdim=True)


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op._opname)
        return op(*args, **(kwargs or {}))


@isolated(gloo=2)
def test_a_warm_call_reads_no_device():
    mesh = make_mesh(2)
    x, whole = laid_out(mesh, torch.randn(3, 4), Shard(0))
    layer = torch.nn.Tanh()
    for _ in range(2):
        with Ops() as ops:
            # On the second rank, both results have the shape of the input's shard.
            results = by_rows(layer.forward, mesh)(x), by_rows(row_of_sums, mesh)(x)
    assert not ops.names & {"_local_scalar_dense", "all_reduce"}
    assert_same(results[0], whole.tanh())
    assert_same(results[1], torch.stack([whole[:2].sum(0), whole[2]]))


@isolated(gloo=2)
def test_sizes_that_depend_on_a_number():
    mesh = make_mesh(2)
    x, whole = laid_out(mesh, torch.randn(7, 2), Shard(0))
    head = local_map(lambda local, count: local[:count], [Shard(0)], ([Shard(0)], None), device_mesh=mesh)
    for count in (4, 3, 1, 4):
        assert_same(head(x, count), torch.cat([whole[:4][:count], whole[4:][:count]]), f"{count} rows")


@pytest.mark.parametrize("dynamic", [False, True])
@isolated(gloo=2)
def test_compiled(dynamic):
    mesh, graphs = make_mesh(2), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    sine = compiled(lambda x: by_rows(torch.sin, mesh)(x) + x, dynamic=dynamic, backend=backend)
    for length in (7, 9, 11, 8, 3):
        x, whole = laid_out(mesh, torch.randn(length, 6), Shard(0))
        assert_same(sine(x), whole.sin() + whole, f"{length} rows")
        assert length != 11 or len(graphs) == (1 if dynamic and TORCH > (2, 9) else 3)  # 2.9 guards on the whole spec

    sums = compiled(by_rows(row_of_sums, mesh), dynamic=dynamic)
    for length, width, placement in ((3, 4, Shard(0)), (5, 2, Shard(0)), (5, 3, Shard(0)), (5, 3, Replicate())):
        x, whole = laid_out(mesh, torch.randn(length, width), placement)
        assert_same(sums(x), torch.stack([chunk.sum(0) for chunk in whole.chunk(2)]), f"sums of {length} rows")


@isolated(gloo=2)
def test_sizes_that_change_on_all_ranks_and_a_transposed_result():
    mesh = make_mesh(2)
    positive = by_rows(lambda local: local[local > 0], mesh)
    for values in ([1, 2, 3, 4, 5, 6, 7], [1, 0, 0, 4, 5, 0, 0], [1, 0, 0, 4, 5, 6, 0]):
        x, whole = laid_out(mesh, torch.tensor(values), Shard(0))
        assert_same(positive(x), whole[whole > 0], str(values))

    x, whole = laid_out(mesh, torch.randn(7, 3), Shard(0))
    transposed = local_map(lambda local: (local * 2).t(), [Shard(1)], ([Shard(0)],), device_mesh=mesh)(x)
    assert transposed.stride() == whole.t().stride() and transposed.contiguous().to_local().is_contiguous()


@isolated(gloo=2)
def test_the_gradient_of_a_compiled_call():
    mesh = make_mesh(2)
    pair = laid_out(mesh, torch.randn(7, 3), Shard(0))
    check_with_gradient("sin", torch.sin, pair, wrap=lambda function: compiled(by_rows(function, mesh)))


@isolated(fake=2, rank=1)
def test_with_no_other_rank_to_ask_a_result_follows_the_input():
    mesh = make_mesh(2)
    x, whole = laid_out(mesh, torch.randn(7, 3), Shard(0))
    assert by_rows(torch.sin, mesh)(x).shape == compiled(by_rows(torch.sin, mesh))(x).shape == whole.shape
    assert by_rows(row_of_sums, mesh)(x).shape == (2, 3)
