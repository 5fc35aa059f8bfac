import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.10":
        raise NotApplicable("mark_unbacked does not take a DTensor")
    mesh = make_mesh(2)
    full = torch.randn(4, 3)
    sharded = distribute_tensor(full, mesh, [Shard(0)]).requires_grad_()
    for dim in range(2):
        torch._dynamo.decorators.mark_unbacked(sharded, dim)
    compiled(lambda tensor: tensor.to_local().square())(sharded).sum().backward()
    assert_same(sharded.grad.full_tensor(), 2 * full)
