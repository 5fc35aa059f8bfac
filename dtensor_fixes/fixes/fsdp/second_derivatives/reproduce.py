"""The gradient of a gradient penalty, for a sum to which each rank adds one term."""

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    terms, scales = torch.randn(2, 4, requires_grad=True), torch.randn(2, 4)
    (gradients,) = torch.autograd.grad(terms.sum(0).sin().sum(), terms, create_graph=True)
    ((gradients * scales).sum() + terms.sum()).backward()

    rank = dist.get_rank()
    term = terms[rank].detach().requires_grad_()
    total = DTensor.from_local(term, make_mesh(2), [Partial()]).full_tensor()
    (gradient,) = torch.autograd.grad(total.sin().sum(), term, create_graph=True)
    ((gradient * scales[rank]).sum() + term.sum()).backward()
    assert_same(term.grad, terms.grad[rank], "second derivative")
