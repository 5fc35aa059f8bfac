"""A split backward pass takes a stage that returns a layer's input, a view, or its own input."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    weight, x = torch.nn.Parameter(torch.randn(4)), torch.randn(4, requires_grad=True)
    output_grads = [torch.randn(4), torch.randn(2, 2)]

    def stage() -> list[torch.Tensor]:
        hidden = x.sin()
        return [hidden, (hidden * weight).view(2, 2)]

    (want,) = torch.autograd.grad(stage(), weight, output_grads)
    _, groups = stage_backward_input(stage(), output_grads, [x], iter([weight]))
    stage_backward_weight(iter([weight]), groups)
    assert_same(weight.grad, want, "gradient of the weight")

    # An input that is passed on stays as it is, and an ordinary output is freed.
    weight.grad = None
    product = x * weight
    _, groups = stage_backward_input([x, product], [torch.ones(4), torch.ones(4)], [x], iter([weight]))
    stage_backward_weight(iter([weight]), groups)
    assert x.requires_grad
    assert product.grad_fn is None
    assert_same(weight.grad, x, "gradient of the weight")
