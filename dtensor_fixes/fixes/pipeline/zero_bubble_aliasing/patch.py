import torch

from dtensor_fixes.patching.effects import note_effect


def copy_first_gradient(weight: torch.Tensor, dw: torch.Tensor) -> None:
    if weight.grad is None:
        note_effect("zero-bubble-aliasing", "stage_backward_weight", "the first gradient of a weight is copied")
        # Later microbatches are added in place, and autograd may
        # have given this very tensor to another weight too.
        weight.grad = dw.clone()
    else:
        weight.grad += dw
