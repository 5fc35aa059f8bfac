import torch
from torch.autograd.function import FunctionCtx
from torch.distributed._functional_collectives import AsyncCollectiveTensor, wait_tensor

from dtensor_fixes.patching.effects import note_effect


class _WaitForCollective(torch.autograd.Function):
    """Waits for a collective, and passes the gradient on to its wrapper."""

    @staticmethod
    def forward(pending: AsyncCollectiveTensor) -> torch.Tensor:
        # A new tensor, or autograd would write this node into the wrapped one.
        waited = wait_tensor(pending.elem).detach()
        if pending.elem.requires_grad:
            return waited
        # The wrapper's history would miss an in-place write to the result.
        # Autograd refuses such a write if the result is a view.
        return waited.view_as(waited)

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: FunctionCtx, grad_output: torch.Tensor) -> torch.Tensor:
        return grad_output


def wait_in_the_graph(self: AsyncCollectiveTensor) -> torch.Tensor:
    # Autograd records the history of the wrapper, and not of self.elem. The
    # exception is a leaf wrapper around a tensor that has its own history.
    if torch.is_grad_enabled() and self.requires_grad and not (self.is_leaf and self.elem.requires_grad):
        if not self.elem.requires_grad:
            note_effect("collective-wait-gradient", "wait", "the result stays in the autograd graph")
        return _WaitForCollective.apply(self)


def wait_outside_the_graph(self: AsyncCollectiveTensor) -> torch.Tensor:
    return wait_tensor(self.elem)
