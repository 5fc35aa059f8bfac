import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.12":
        raise NotApplicable("these ops have no strategy before torch 2.12")
    whole = torch.randn(4, 4, dtype=torch.float64)
    x = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    torch.linalg.det(x.mT).full_tensor().backward()
    torch.linalg.det(whole.requires_grad_().mT).backward()
    assert_same(x.grad.full_tensor(), whole.grad, "the gradient")
