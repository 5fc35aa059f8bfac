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

    # One input comes from a frozen stage, and both outputs use one node.
    frozen, output_grads = torch.randn(3, 4), [torch.randn(3, 4), torch.randn(3, 4)]

    def after_frozen_stage() -> list[torch.Tensor]:
        hidden = layer(frozen).tanh()
        return [x * hidden, hidden.sin()]

    layer.zero_grad()
    want_x, want = torch.autograd.grad(after_frozen_stage(), [x, layer.weight], output_grads)
    input_grads, groups = stage_backward_input(after_frozen_stage(), output_grads, [x, frozen], layer.parameters())
    stage_backward_weight(layer.parameters(), groups)
    assert_same(input_grads[0], want_x, "gradient of the input")
    assert_same(layer.weight.grad, want, "gradient of the weight")
