"""A split backward pass is right for a block of two layers that is applied twice, in a row or around another layer."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    block = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    x = torch.randn(3, 4, requires_grad=True)
    in_a_row = torch.nn.Sequential(block, block)
    around_another = torch.nn.Sequential(block, torch.nn.Linear(4, 4), block)
    for model in (in_a_row, around_another):
        model.zero_grad()
        want = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
        _, groups = stage_backward_input([model(x).square().sum()], None, [x], model.parameters())
        stage_backward_weight(model.parameters(), groups)
        for weight, grad in zip(model.parameters(), want):
            assert_same(weight.grad, grad, "gradient of a weight")
