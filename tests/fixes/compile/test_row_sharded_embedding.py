import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh, refusal
from tests.releases import TORCH


@isolated(gloo=2, own_processes="threads share Dynamo's cache, and would recompile")
def test_a_pending_lookup_leaves_a_graph():
    mesh, plain = make_mesh(2), torch.randn(9, 3, requires_grad=True)
    table = distribute_tensor(plain.detach(), mesh, [Shard(0)]).requires_grad_()
    look_up = compiled(lambda i, w: F.embedding(i, w))
    counters.clear()
    for ids in torch.randint(9, (3, 2, 4)):
        want = F.embedding(ids, plain)
        pending = look_up(distribute_tensor(ids, mesh, [Replicate()]), table)
        assert_same(pending, want)
        (pending.sin() + pending).full_tensor().sum().backward()
        (want.sin() + want).sum().backward()
        assert_same(table.grad, plain.grad, "gradient")
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("target", [Replicate(), Shard(1)], ids=str)
@isolated(gloo=2)
def test_a_pending_lookup_enters_a_graph(target):
    mesh, ids, plain = make_mesh(2), torch.tensor([[8, 0, 4, 5]]), torch.randn(9, 3, requires_grad=True)
    table = distribute_tensor(plain.detach(), mesh, [Shard(0)]).requires_grad_()
    pending = F.embedding(distribute_tensor(ids, mesh, [Replicate()]), table)
    got = compiled(lambda rows: rows.redistribute(mesh, [target]).sin())(pending)
    assert_same(got, plain[ids].sin())
    got.full_tensor().sum().backward()
    plain[ids].sin().sum().backward()
    assert_same(table.grad, plain.grad, "gradient")


@pytest.mark.skipif(TORCH < (2, 14), reason="clone keeps every partial")
@isolated(fake=2)
def test_a_graph_may_not_write_to_a_partial_that_clone_reduces():
    mesh = make_mesh(2)
    table = distribute_tensor(torch.randn(9, 3), mesh, [Shard(0)]).requires_grad_()
    for pending in (table.norm(), F.embedding(distribute_tensor(torch.tensor([8, 0]), mesh, [Replicate()]), table)):
        with refusal(match="traced-partial-input: compiled code cannot write"):
            compiled(lambda x: x.mul_(2))(pending)
