"""A split backward pass reaches a weight through an output that does not depend on the stage's input."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    layer, x = torch.nn.Linear(4, 4, bias=False), torch.randn(3, 4, requires_grad=True)
    output_grads = [torch.randn(3, 4), torch.randn(4)]

    def stage() -> list[torch.Tensor]:
        return [layer(x).tanh(), layer.weight.square().sum(0)]

    (want,) = torch.autograd.grad(stage(), layer.weight, output_grads)
    _, groups = stage_backward_input(stage(), output_grads, [x], layer.parameters())
    stage_backward_weight(layer.parameters(), groups)
    assert_same(layer.weight.grad, want, "gradient of the weight")
