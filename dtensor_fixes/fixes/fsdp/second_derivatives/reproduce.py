"""The gradient of a gradient penalty, for a sum to which each rank adds one term, and for a replicated tensor."""

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    terms, scales = torch.randn(2, 4, requires_grad=True), torch.randn(2, 4)
    (gradients,) = torch.autograd.grad(terms.sum(0).sin().sum(), terms, create_graph=True)
    ((gradients * scales).sum() + terms.sum()).backward()

    rank, mesh = dist.get_rank(), make_mesh(2)
    term = terms[rank].detach().requires_grad_()
    total = DTensor.from_local(term, mesh, [Partial()]).full_tensor()
    (gradient,) = torch.autograd.grad(total.sin().sum(), term, create_graph=True)
    ((gradient * scales[rank]).sum() + term.sum()).backward()
    assert_same(term.grad, terms.grad[rank], "second derivative")

    # The gradient of this replicated tensor arrives sharded.
    plain, factors = torch.randn(4, requires_grad=True), torch.randn(4)
    (gradient,) = torch.autograd.grad((plain * factors).sin().sum(), plain, create_graph=True)
    (gradient.square().sum() + plain.sum()).backward()

    local = plain.detach().requires_grad_()
    product = DTensor.from_local(local, mesh, [Replicate()]) * distribute_tensor(factors, mesh, [Shard(0)])
    (gradient,) = torch.autograd.grad(product.full_tensor().sin().sum(), local, create_graph=True)
    (gradient.square().sum() + local.sum()).backward()
    assert_same(local.grad, plain.grad, "second derivative")
