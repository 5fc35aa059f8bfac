from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def keep_autograd_state(resolved_arg: torch.Tensor, a: torch.Tensor) -> None:
    resolved_arg = _with_autograd_state_of(a, resolved_arg)


def keep_state_and_symbols(flat_args: list[Any], i: int, a: torch.Tensor) -> None:
    example = _with_autograd_state_of(a, flat_args[i])
    if example is not flat_args[i]:
        _share_symbolic_context(a, example)
        flat_args[i] = example


def _share_symbolic_context(wrapper: torch.Tensor, example: torch.Tensor) -> None:
    # Dynamo has already chosen the symbols for this input's sizes.
    context = torch._guards.TracingContext.try_get()
    if context is not None and wrapper in context.tensor_to_context:
        context.tensor_to_context[example] = context.tensor_to_context[wrapper]


def _with_autograd_state_of(wrapper: torch.Tensor, waited: torch.Tensor) -> torch.Tensor:
    """An alias of `waited` with the requires_grad and is_leaf of `wrapper`.

    Autograd records the history of the wrapper, and not of what it wraps.
    """
    if waited.requires_grad == wrapper.requires_grad and waited.is_leaf == wrapper.is_leaf:
        return waited
    note_effect("collective-input-gradient", "torch.compile", "an input keeps its place in the autograd graph")
    example = waited.detach().requires_grad_(wrapper.requires_grad)
    if not wrapper.is_leaf:
        # The graph could not write to a leaf in place. This gives the example a
        # grad_fn and, unlike a clone, keeps its aliasing with other inputs.
        add_grad_fn = torch._C._functions.DelayedError("An example input has no backward pass.", 1)
        with torch.enable_grad():
            example = add_grad_fn(example)
    return example
