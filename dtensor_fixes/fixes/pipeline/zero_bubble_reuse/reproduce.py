"""A split backward pass is right for a block of two layers that is applied twice."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    block = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    x = torch.randn(3, 4, requires_grad=True)
    want = torch.autograd.grad(block(block(x)).square().sum(), list(block.parameters()))
    _, groups = stage_backward_input([block(block(x)).square().sum()], None, [x], block.parameters())
    stage_backward_weight(block.parameters(), groups)
    for (name, weight), grad in zip(block.named_parameters(), want):
        assert_same(weight.grad, grad, f"gradient of {name}")
