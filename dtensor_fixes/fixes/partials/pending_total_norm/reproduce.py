import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, gradient = make_mesh(2), torch.randn(4, 3)
    weight = torch.nn.Parameter(distribute_tensor(torch.zeros(4, 3), mesh, [Shard(0)]))
    weight.grad = distribute_tensor(gradient.clone(), mesh, [Shard(0)])
    assert_same(torch.nn.utils.clip_grad_norm_([weight], 0.5).to_local(), gradient.norm(), "this rank's norm")
