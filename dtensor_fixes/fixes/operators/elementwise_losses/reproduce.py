import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, target = make_mesh(2), torch.randn(4, 3, requires_grad=True), torch.randn(4, 3)
    rows = distribute_tensor(whole.detach(), mesh, [Shard(0)]).requires_grad_()
    F.mse_loss(rows, distribute_tensor(target, mesh, [Shard(0)])).full_tensor().backward()
    F.mse_loss(whole, target).backward()
    assert_same(rows.grad.full_tensor(), whole.grad, "the gradient")
    assert rows.grad.placements == rows.placements, "gathered the batch"
