from collections.abc import Callable

import torch
from torch.autograd.graph import Node

from dtensor_fixes.patching.effects import note_effect


def detach_if_unneeded(
    original: Callable[[], None], t: torch.Tensor, reverse_edges_dict: dict[Node, list[Node]]
) -> None:
    if _may_detach_in_place(t, reverse_edges_dict):
        original()


def detach_output_if_unneeded(
    original: Callable[[], None], stage_output: torch.Tensor, reverse_edges_dict: dict[Node, list[Node]]
) -> None:
    if _may_detach_in_place(stage_output, reverse_edges_dict):
        original()


def or_still_needed(original: bool, stage_output: torch.Tensor, reverse_edges_dict: dict[Node, list[Node]]) -> bool:
    return original or _is_still_needed(stage_output, reverse_edges_dict)


def _may_detach_in_place(output: torch.Tensor, users: dict[Node, list[Node]]) -> bool:
    if output.grad_fn is not None and output._is_view():
        note_effect("zero-bubble-detach", "stage_backward_input", "an output that is still needed is not detached")
        return False
    return not _is_still_needed(output, users)


def _is_still_needed(output: torch.Tensor, users: dict[Node, list[Node]]) -> bool:
    """Whether detaching a stage's output in place could break a later step."""
    # A leaf has no graph to free, and may be a weight or a receive buffer.
    if output.grad_fn is None:
        return True
    # A node that uses the output may have saved it for the weight step.
    if users.get(output.grad_fn):
        note_effect("zero-bubble-detach", "stage_backward_input", "an output that is still needed is not detached")
    return bool(users.get(output.grad_fn))
