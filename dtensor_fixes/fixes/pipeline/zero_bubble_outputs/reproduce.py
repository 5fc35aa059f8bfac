"""The weight step of a split backward pass is right for a node with two outputs."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    weight, x = torch.nn.Parameter(torch.randn(4)), torch.randn(4, requires_grad=True)

    def loss() -> torch.Tensor:
        gate, up = torch._foreach_mul([x.sin(), x.cos()], [weight, weight])
        return (gate.sigmoid() * up).sum()

    (want,) = torch.autograd.grad(loss(), weight)
    _, groups = stage_backward_input([loss()], None, [x], iter([weight]))
    stage_backward_weight(iter([weight]), groups)
    assert_same(weight.grad, want, "gradient of the weight")
