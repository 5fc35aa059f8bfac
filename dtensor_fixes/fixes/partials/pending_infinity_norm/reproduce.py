import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, gradient = make_mesh(2), torch.randn(4, 3)
    weight = torch.nn.Parameter(distribute_tensor(torch.zeros(4, 3), mesh, [Shard(0)]))
    weight.grad = distribute_tensor(gradient.clone(), mesh, [Shard(0)])
    if torch.nn.utils.get_total_norm([weight.grad]).placements[0].is_partial():
        raise NotApplicable("this release leaves a norm of any order pending, which is another fault")
    norm = torch.nn.utils.clip_grad_norm_([weight], 0.5, torch.inf)
    assert_same(norm.to_local(), gradient.abs().max(), "this rank's norm")
