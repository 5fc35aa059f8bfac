"""A split backward pass takes a stage that ends in an autograd.Function."""

from typing import Any

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            x, weight = ctx.saved_tensors
            return grad * weight, grad * x

    weight, x, grad = torch.nn.Parameter(torch.randn(4)), torch.randn(4, requires_grad=True), torch.randn(4)
    _, groups = stage_backward_input([Scale.apply(x, weight)], [grad], [x], iter([weight]))
    stage_backward_weight(iter([weight]), groups)
    assert_same(weight.grad, grad * x, "gradient of the weight")
