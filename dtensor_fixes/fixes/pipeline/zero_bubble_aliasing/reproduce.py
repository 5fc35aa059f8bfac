"""Weights that are terms of a sum get their own gradients from two microbatches of a split backward pass."""

import torch
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    base, delta = torch.nn.Parameter(torch.randn(4)), torch.nn.Parameter(torch.randn(4))
    microbatches = [torch.randn(4, requires_grad=True) for _ in range(2)]
    for x in microbatches:
        _, groups = stage_backward_input([(x * (base + delta)).sum()], None, [x], iter([base, delta]))
        stage_backward_weight(iter([base, delta]), groups)
    assert_same(base.grad, sum(microbatches), "gradient of the first weight")
    assert_same(delta.grad, sum(microbatches), "gradient of the second weight")

    # A weight that is added to the input is given the output's gradient itself.
    bias, output_grad = torch.nn.Parameter(torch.randn(4)), torch.ones(4)
    for _ in range(2):
        x = torch.randn(4, requires_grad=True)
        _, groups = stage_backward_input([x + bias], [output_grad], [x], iter([bias]))
        stage_backward_weight(iter([bias]), groups)
    assert_same(bias.grad, torch.full((4,), 2.0), "gradient of the bias")
    assert_same(output_grad, torch.ones(4), "gradient of the output")
