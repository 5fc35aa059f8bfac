import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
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


@pytest.mark.xfail(TORCH >= (2, 10), reason="Dynamo's guard compares a masked partial with a copy, which is not equal")
@isolated(gloo=2)
def test_a_pending_lookup_enters_a_graph():
    mesh, ids, plain = make_mesh(2), torch.tensor([8, 0, 4]), torch.randn(9, 3)
    pending = F.embedding(distribute_tensor(ids, mesh, [Replicate()]), distribute_tensor(plain, mesh, [Shard(0)]))
    assert_same(compiled(lambda e: e.sin())(pending), plain[ids].sin())
