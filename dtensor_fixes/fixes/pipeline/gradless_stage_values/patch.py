from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.pipelining._backward import stage_backward_input

from dtensor_fixes.patching.effects import note_effect


def leave_out_gradless(
    stage_outputs_or_loss: Sequence[Any], output_grads: Sequence[Any] | None, input_values: Sequence[Any], weights: Any
) -> Any:
    if not all(map(_requires_grad, (*stage_outputs_or_loss, *input_values))):
        return _backward_input_of_the_rest(stage_outputs_or_loss, output_grads, input_values, weights)


def if_buffer_can(original: bool, r: Any) -> bool:
    return original and _can_require_grad(r.buffer)


def if_tensor_can(original: bool, tensor: torch.Tensor) -> bool:
    return original and _can_require_grad(tensor)


def if_example_can(original: bool, example_value: torch.Tensor) -> bool:
    return original and _can_require_grad(example_value)


def if_output_can(original: bool, val: torch.Tensor) -> bool:
    return original and _can_require_grad(val)


def skip_missing_gradient(next_iteration: Callable[[], None], grad: torch.Tensor | None) -> None:
    # The stage before does not wait for the gradient of an output that needs none.
    if grad is None:
        note_effect("gradless-stage-values", "pipeline", "an input has no gradient to send")
        next_iteration()


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _can_require_grad(tensor: torch.Tensor) -> bool:
    if tensor.is_floating_point() or tensor.is_complex():
        return True
    note_effect("gradless-stage-values", "pipeline", f"an activation of {tensor.dtype} gets no gradient")
    return False


def _backward_input_of_the_rest(
    outputs: Sequence[Any], output_grads: Sequence[Any] | None, inputs: Sequence[Any], weights: Any
) -> tuple[tuple[torch.Tensor | None, ...], list[dict[str, Any]]]:
    """`stage_backward_input` of the values that require a gradient, with None in the places of the others."""
    note_effect("gradless-stage-values", "stage_backward_input", "values with no gradient are left out")
    if not any(map(_requires_grad, outputs)):
        return (None,) * len(inputs), []
    if output_grads is not None:
        output_grads = [grad for output, grad in zip(outputs, output_grads) if _requires_grad(output)]
    grads, param_groups = stage_backward_input(
        list(filter(_requires_grad, outputs)), output_grads, list(filter(_requires_grad, inputs)), weights
    )
    remaining = iter(grads)
    return tuple(next(remaining) if _requires_grad(value) else None for value in inputs), param_groups
