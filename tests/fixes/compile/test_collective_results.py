"""The result of a collective, an AsyncCollectiveTensor, enters compiled code or is waited for."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed._functional_collectives import AsyncCollectiveTensor, all_reduce
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import local_map
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.releases import needs_torch


def gathered(whole, mesh):
    """A leaf with the rows of `whole`, and a DTensor that is still gathering them."""
    rows = distribute_tensor(whole.detach(), mesh, [Shard(0)]).requires_grad_(whole.requires_grad)
    result = rows.redistribute(placements=[Replicate()], async_op=True)
    assert type(result._local_tensor) is AsyncCollectiveTensor
    return rows, result


def backward_through(outputs):
    sum((out.full_tensor() if isinstance(out, DTensor) else out).square().sum() for out in outputs).backward()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 6), nn.Linear(6, 4)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


@isolated(gloo=2)
def test_the_embedding_before_a_compiled_block_gets_its_gradient():
    plain, tokens = nn.Sequential(nn.Embedding(10, 4), Block()), torch.randint(10, (2, 4))
    split, mesh = copy.deepcopy(plain), make_mesh(1, 2, names=("dp", "tp"))
    plan = {
        "0": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "1.norm": SequenceParallel(),
        "1.up": ColwiseParallel(input_layouts=Shard(1)),
        "1.down": RowwiseParallel(output_layouts=Shard(1)),
    }
    parallelize_module(split, mesh["tp"], plan)
    split[1] = fully_shard(compiled(split[1], fullgraph=False), mesh=mesh["dp"])
    fully_shard(split, mesh=mesh["dp"])
    for model in (plain, split):
        backward_through([model(tokens)])
    for got, want in zip(split.parameters(), plain.parameters()):
        assert_same(got.grad, want.grad)


@isolated(gloo=2)
def test_gradients_come_back_through_views_and_waits():
    def waited(hidden):
        return hidden.wait() if isinstance(hidden, AsyncCollectiveTensor) else hidden

    mesh = make_mesh(2)
    for block, options in [
        (lambda hidden: (hidden.view(-1), hidden.t(), hidden.sin()), {}),
        (lambda hidden: (hidden[1:], hidden.sin()), {"dynamic": True}),
        (lambda hidden: (waited(hidden).sin(),), {}),
        (lambda hidden: (waited(hidden).sin(),), {"backend": "eager"}),
    ]:
        whole = torch.randn(4, 3, requires_grad=True)
        rows, result = gathered(whole, mesh)
        backward_through(compiled(block, **options)(result.to_local()))
        backward_through(block(whole))
        assert_same(rows.grad, whole.grad)


@needs_torch("2.11", "all_reduce has no gradient")
@isolated(gloo=2)
def test_a_write_to_the_input_reaches_it_and_its_gradient():
    term = torch.randn(3, requires_grad=True)
    total = all_reduce(term, "sum", make_mesh(2))
    sine = compiled(lambda hidden: hidden.mul_(3).sin())(total)
    (sine + total).sum().backward()
    assert_same(total.detach() + 0, 6 * term.detach())
    assert_same(term.grad, 6 * (6 * term.detach()).cos() + 6)


@isolated(gloo=2)
def test_wait_shares_memory_and_is_differentiable_only_where_the_result_is():
    mesh, whole = make_mesh(2), torch.randn(4, 3, requires_grad=True)
    rows, result = gathered(whole, mesh)
    pending = result.to_local()
    waited = pending.wait()
    assert type(waited) is torch.Tensor and waited.data_ptr() == pending.elem.data_ptr()
    assert not pending.elem.requires_grad
    assert pending.tolist() == whole.tolist()
    with torch.no_grad():
        assert not pending.wait().requires_grad
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        waited.mul_(2)
    (waited * 2).sum().backward()
    assert_same(rows.grad, torch.full((4, 3), 2.0))

    rows, result = gathered(whole, mesh)
    local_map(torch.sin, [Replicate()])(result).sum().backward()
    assert_same(rows.grad, whole.detach().cos())


@isolated(gloo=2)
def test_a_plain_tensor_reuses_the_graph_only_if_it_computes_the_same():
    mesh, whole = make_mesh(2), torch.randn(4, 3, requires_grad=True)
    counter = CompileCounterWithBackend("aot_eager")
    block = compiled(lambda hidden: (hidden.flatten() * 1, hidden.sin()), backend=counter, dynamic=False)
    block(gathered(whole, mesh)[1].to_local())
    backward_through(block(whole * 1))
    assert_same(whole.grad, (2 * whole + (2 * whole).sin()).detach())
    assert counter.frame_count == 1
    for other in (torch.randn(3, 4, requires_grad=True), whole.double()):
        assert_same(block(other)[1], other.sin())
    assert counter.frame_count == 3

    flatten = compiled(lambda hidden: hidden.view(-1))
    flatten(gathered(whole, mesh)[1].to_local())
    whole.grad, plain = None, whole * 1
    flatten(plain).mul_(3)
    plain.sum().backward()
    assert_same(whole.grad, torch.full((4, 3), 3.0), "a write through a view of the plain tensor")

    pending_class = AsyncCollectiveTensor
    for telling in (lambda x: x + isinstance(x, pending_class), lambda x: x + (type(x) is not torch.Tensor)):
        block = compiled(telling, backend="eager")
        assert_same(block(gathered(whole, mesh)[1].to_local()), whole + 1)
        assert_same(block(whole * 1), whole)


@isolated(gloo=2)
def test_a_graph_for_a_frozen_input_is_not_used_for_one_that_is_trained():
    mesh, weight = make_mesh(2), torch.randn(3, requires_grad=True)
    for dynamic in (False, True):
        block = compiled(lambda hidden: hidden * weight, dynamic=dynamic)
        for requires_grad in (False, True):
            rows, result = gathered(torch.randn(4, 3, requires_grad=requires_grad), mesh)
            block(result.to_local()).sum().backward()
        assert_same(rows.grad, weight.detach().expand(4, 3))
