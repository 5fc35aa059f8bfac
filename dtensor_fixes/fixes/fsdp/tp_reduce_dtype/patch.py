from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.patching.effects import note_effect


def widen_before_reducing(self: Any, grad: DTensor, placements: Sequence[Placement]) -> None:
    grad = _widened_for_reduction(grad, placements, self.reduce_dtype)


def widen_before_reducing_outside_dp(self: Any, grad: DTensor, target_placements: Sequence[Placement]) -> None:
    grad = _widened_for_reduction(grad, target_placements, self.reduce_dtype)


def _widened_for_reduction(grad: DTensor, targets: Sequence[Placement], reduce_dtype: torch.dtype | None) -> DTensor:
    if reduce_dtype is None or reduce_dtype.itemsize <= grad.dtype.itemsize:
        return grad
    if not any(current.is_partial() and current != target for current, target in zip(grad.placements, targets)):
        return grad
    note_effect("tp-reduce-dtype", "backward", "a gradient is reduced over TP in reduce_dtype")
    # Each rank casts its own term. DTensor.to() is free to reduce first.
    terms = grad.to_local().to(reduce_dtype)
    return DTensor.from_local(terms, grad.device_mesh, grad.placements, shape=grad.shape, stride=grad.stride())
