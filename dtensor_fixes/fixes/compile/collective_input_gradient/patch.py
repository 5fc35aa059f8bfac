from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def keep_autograd_state(flat_args: list[Any], i: int, a: Any) -> None:
    if flat_args[i] is not a:
        flat_args[i] = _with_autograd_state_of(a, flat_args[i])


def guard_requires_grad(source: Any, is_polymorphic_act: bool) -> None:
    if is_polymorphic_act:
        _install_requires_grad_guard(source)


def _install_requires_grad_guard(source: Any) -> None:
    """The other guards see only the wrapped tensor, which does not say whether the input needs a gradient."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    install_guard(AttrSource(source, "requires_grad").make_guard(GuardBuilder.EQUALS_MATCH))


def _with_autograd_state_of(wrapper: torch.Tensor, waited: torch.Tensor) -> torch.Tensor:
    """An example input to trace with. Autograd records the history of the wrapper, and not of what it wraps."""
    if (waited.requires_grad, waited.is_leaf) == (wrapper.requires_grad, wrapper.is_leaf):
        return waited
    note_effect("collective-input-gradient", "torch.compile", "an input keeps its place in the autograd graph")
    example = waited.detach().requires_grad_(wrapper.requires_grad)
    if not wrapper.is_leaf:
        # A leaf could not be written in place. Unlike a clone, this still aliases the inputs that the wrapper does.
        with torch.enable_grad():
            example = torch._C._functions.DelayedError("An example input has no backward pass.", 1)(example)
    # Dynamo has already chosen the symbols for this input's sizes.
    tracing_context = torch._guards.TracingContext.try_get()
    if tracing_context is not None and wrapper in tracing_context.tensor_to_context:
        tracing_context.tensor_to_context[example] = tracing_context.tensor_to_context[wrapper]
    return example
