"""Strided shards under torch.compile, forward and backward."""

import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.fx.experimental.proxy_tensor import make_fx

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.releases import needs_torch
from tests.strided_oracle import strided

needs_interleaving = needs_torch("2.12", "interleaved shards cannot be redistributed")


def to(x, *placements):
    return x.redistribute(placements=placements) if isinstance(x, DTensor) else x


def count_graphs(program, mesh, placements, shapes):
    """Checks values and gradients for each shape against a plain tensor."""
    counter = CompileCounterWithBackend("aot_eager")
    call = compiled(program, backend=counter, dynamic=True)
    for shape in shapes:
        full = torch.randn(shape, requires_grad=True)
        x = distribute_tensor(full.detach(), mesh, placements, src_data_rank=None).requires_grad_()
        got, want = call(x).full_tensor(), program(full)
        assert_same(got, want, f"value for {shape}")
        weights = torch.randn(want.shape)
        got.backward(weights)
        want.backward(weights)
        assert_same(x.grad, full.grad, f"gradient for {shape}")
    return counter.frame_count


@needs_interleaving
@isolated(gloo=2, own_processes="threads share Dynamo's cache, and would recompile")
def test_a_flattened_sequence_recompiles_for_the_batch_size_only():
    def reshard(x):
        return to(x.view(-1, x.shape[-1]), Shard(1)) * 2

    assert count_graphs(reshard, make_mesh(2), [Shard(1)], [(3, 8, 10), (3, 12, 10), (3, 26, 10), (5, 8, 10)]) == 2


@needs_interleaving
@isolated(gloo=2)
def test_uneven_interleaved_shards_with_dynamic_sizes():
    # The factor divides the second size, and the ranks do not.
    count_graphs(lambda x: to(x, Replicate()) * 2, make_mesh(2), [strided(0, 3)], [(14, 3), (15, 4)])


@needs_torch("2.10", "a view does not keep a _StridedShard apart from a Shard")
@isolated(fake=4, rank=3)
def test_a_dynamic_view_of_an_uneven_fsdp_tp_shard():
    mesh, split = make_mesh(2, 2), compiled(lambda x: x.view(x.shape[0], 3, 4) * 2, dynamic=True)
    for rows in (14, 21):
        x = distribute_tensor(torch.randn(rows, 12), mesh, [strided(0, 2), Shard(0)], src_data_rank=None)
        assert_same(split(x).to_local(), x.to_local().view(-1, 3, 4) * 2)


@needs_interleaving
@isolated(fake=2)
def test_a_flattened_activation_crosses_a_graph_break():
    def flatten_and_restore(x):
        flat = x.view(24, 5) * 2
        torch._dynamo.graph_break()
        return (flat + 1).view(3, 8, 5)

    local = torch.randn(3, 4, 5)
    result = compiled(flatten_and_restore, fullgraph=False)(DTensor.from_local(local, make_mesh(2), [Shard(1)]))
    assert result.placements == (Shard(1),)
    assert_same(result.to_local(), local * 2 + 1)


@needs_interleaving
@isolated()
def test_selecting_from_a_size_that_depends_on_data():
    def second_shard_of_positives(x):
        return strided(0, 2)._select_split_tensor(x[x > 0], 2, 1, with_padding=False)

    traced = make_fx(second_shard_of_positives, tracing_mode="symbolic")(torch.ones(9))
    for positives in (0, 3, 8, 9):
        x = torch.arange(9.0) - (8 - positives)
        assert_same(traced(x), second_shard_of_positives(x))
