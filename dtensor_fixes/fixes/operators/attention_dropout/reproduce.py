from typing import Any

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


def kept(tensor: torch.Tensor) -> torch.Tensor:
    """Like CUDA's mask, this depends on positions in the local tensor."""
    return torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)) < 0.5


def forward_on_cpu(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *options: Any) -> tuple[object, ...]:
    """With a single key, attention is dropout of the values."""
    return value * kept(value) * 2, torch.zeros(*query.shape[:2], 32), torch.tensor(0), torch.tensor(0)


def backward_on_cpu(grad: torch.Tensor, *others: Any) -> tuple[object, ...]:
    return torch.zeros_like(grad), torch.zeros_like(grad), grad * kept(grad) * 2, None


@isolated(gloo=2, own_processes="it registers kernels", cpu_only="it gives CUDA's ops CPU kernels")
def reproduce() -> None:
    mesh, ones = make_mesh(2), torch.ones(1, 16, 1, 1)
    value = distribute_tensor(ones, mesh, [Replicate()]).requires_grad_()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_efficient_attention", forward_on_cpu, "CPU")
        library.impl("_scaled_dot_product_efficient_attention_backward", backward_on_cpu, "CPU")
        attend = torch.ops.aten._scaled_dot_product_efficient_attention
        out = attend(value.detach(), value.detach(), value, None, True, 0.5)[0]
        out.backward(distribute_tensor(ones, mesh, [Shard(1)]))
    assert_same(value.grad.full_tensor(), out.full_tensor().detach(), "the values' gradient, which is the mask")
