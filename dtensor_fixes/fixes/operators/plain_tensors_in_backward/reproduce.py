import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 4, requires_grad=True)
    rows = distribute_tensor(whole.detach(), make_mesh(2), [Shard(0)]).requires_grad_()
    for each in (rows, whole):
        result = torch.slice_scatter(each, each[:, :1] * 2, dim=1, end=1)
        result.backward(torch.ones_like(result))
    assert_same(rows.grad.full_tensor(), whole.grad, "the gradient")
