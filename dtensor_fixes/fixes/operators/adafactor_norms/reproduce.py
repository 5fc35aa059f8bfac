import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, start, gradient = make_mesh(2), torch.randn(6), torch.randn(6)
    sharded, whole = (torch.nn.Parameter(each) for each in (distribute_tensor(start.clone(), mesh, [Shard(0)]), start))
    sharded.grad, whole.grad = distribute_tensor(gradient, mesh, [Shard(0)]), gradient
    for weight in (sharded, whole):
        torch.optim.Adafactor([weight], lr=0.5).step()
    assert_same(sharded.full_tensor(), whole, "the weight after a step")
