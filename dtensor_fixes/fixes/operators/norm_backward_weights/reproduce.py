import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, weight = make_mesh(2), torch.randn(3, 4, requires_grad=True), torch.randn(4)
    x = distribute_tensor(whole.detach(), mesh).requires_grad_()
    F.layer_norm(x, [4], distribute_tensor(weight, mesh, [Shard(0)])).full_tensor().sin().sum().backward()
    F.layer_norm(whole, [4], weight).sin().sum().backward()
    assert_same(x.grad.full_tensor(), whole.grad, "the gradient")
