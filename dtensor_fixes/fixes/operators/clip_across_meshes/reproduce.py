import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, gradients = make_mesh(2, 1, names=("dp", "ep")), [torch.randn(4, 3), torch.randn(4, 3)]
    layouts = [(mesh["dp"], [Shard(0)]), (mesh, [Shard(1), Shard(0)])]
    weights = [torch.nn.Parameter(distribute_tensor(torch.zeros(4, 3), *layout)) for layout in layouts]
    for weight, gradient, layout in zip(weights, gradients, layouts):
        weight.grad = distribute_tensor(gradient.clone(), *layout)
    norm = torch.stack(gradients).norm()
    assert_same(torch.nn.utils.clip_grad_norm_(weights, 0.5), norm, "the total norm")
    assert_same(weights[1].grad.full_tensor(), gradients[1] * 0.5 / norm, "a clipped gradient")
