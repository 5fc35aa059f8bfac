from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import Redistribute
from torch.distributed.tensor.placement_types import Placement, Replicate

from dtensor_fixes.patching.effects import note_effect


def wrap_in_the_graph(grad_output: torch.Tensor, grad_spec: DTensorSpec) -> Any:
    # Grad mode is on in a backward pass only under create_graph=True.
    if torch.is_grad_enabled() and grad_output.requires_grad:
        note_effect("second-derivatives", "to_local (backward)", "the gradient stays in the graph")
        grad_input = DTensor.from_local(
            grad_output, grad_spec.mesh, grad_spec.placements, shape=grad_spec.shape, stride=grad_spec.stride
        )
        return grad_input, None


def redistribute_in_the_graph(ctx: Any, grad_output: DTensor) -> Any:
    # Grad mode is on in a backward pass only under create_graph=True.
    if torch.is_grad_enabled() and grad_output.requires_grad:
        note_effect("second-derivatives", "redistribute (backward)", "the gradient stays in the graph")
        grad_placements = _without_new_partials(grad_output.placements, ctx.current_spec.placements)
        grad_dtype = ctx.backward_dtype or ctx.original_dtype
        grad_input = Redistribute.apply(
            grad_output, ctx.current_spec.mesh, grad_placements, ctx.async_op, grad_dtype, None
        )
        return grad_input.to(ctx.original_dtype), None, None, None, None, None


def _without_new_partials(placements: Sequence[Placement], targets: Sequence[Placement]) -> tuple[Placement, ...]:
    reachable = []
    for current, target in zip(placements, targets):
        reachable.append(Replicate() if target.is_partial() and current != target else target)
    return tuple(reachable)


def unwrap_as_placed(ctx: Any, grad_output: DTensor, previous_placement: Sequence[Placement]) -> Any:
    if torch.is_grad_enabled() and grad_output.requires_grad:
        # Every term of a Partial gets the whole gradient.
        whole = [Replicate() if placement.is_partial() else placement for placement in previous_placement]
        local_grad = _differentiable_local_grad(grad_output, whole, previous_placement)
        return local_grad, *[None] * (len(ctx.needs_input_grad) - 1)


def unwrap_in_the_graph(
    ctx: Any,
    grad_output: DTensor,
    normalized_placements: Sequence[Placement],
    forward_input_placements: Sequence[Placement],
) -> Any:
    # Grad mode is on in a backward pass only under create_graph=True.
    if torch.is_grad_enabled() and grad_output.requires_grad:
        local_grad = _differentiable_local_grad(grad_output, normalized_placements, forward_input_placements)
        return local_grad, *[None] * (len(ctx.needs_input_grad) - 1)


def _differentiable_local_grad(
    grad: DTensor, grad_placements: Sequence[Placement], input_placements: Sequence[Placement]
) -> torch.Tensor:
    """The backward of from_local under create_graph=True."""
    if not grad.placements == tuple(grad_placements) == tuple(input_placements):
        note_effect("second-derivatives", "from_local (backward)", "the gradient stays in the graph")
    if grad.placements != tuple(grad_placements):
        grad = grad.redistribute(placements=grad_placements)
    # The backward of this backward is from_local again. If each rank passed
    # in one term of a sum, each now brings one term of the second gradient.
    return grad.to_local(grad_placements=input_placements)
