from typing import Any

import torch
from torch.distributed._functional_collectives import wait_tensor

from dtensor_fixes.patching.effects import note_effect


class _WaitForCollective(torch.autograd.Function):
    @staticmethod
    def forward(pending: Any) -> torch.Tensor:
        # A new tensor, or autograd would write this node into the wrapped one.
        waited = wait_tensor(pending.elem).detach()
        # The wrapper's history would miss a write in place, which autograd refuses for a view.
        return waited if pending.elem.requires_grad else waited.view_as(waited)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad_output: torch.Tensor) -> torch.Tensor:
        return grad_output


def wait_in_the_graph(self: Any) -> Any:
    # The history is the wrapper's, unless it was put around a tensor that had one.
    if torch.is_grad_enabled() and self.requires_grad and not (self.is_leaf and self.elem.requires_grad):
        if not self.elem.requires_grad:
            note_effect("collective-wait-gradient", "wait", "the result stays in the autograd graph")
        return _WaitForCollective.apply(self)


def wait_outside_the_graph(self: Any) -> torch.Tensor:
    return wait_tensor(self.elem)
