import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, tokens = make_mesh(2), torch.randn(4, 3), torch.tensor([1, 2, 1, 1])
    table = distribute_tensor(whole.clone(), mesh).requires_grad_()
    rows = F.embedding(distribute_tensor(tokens, mesh, [Shard(0)]), table, scale_grad_by_freq=True)
    rows.full_tensor().sum().backward()
    F.embedding(tokens, whole.requires_grad_(), scale_grad_by_freq=True).sum().backward()
    assert_same(table.grad.full_tensor(), whole.grad, "the table's gradient")
