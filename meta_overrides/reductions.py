"""Reductions and softmaxes over tensors that may be empty, and the operations of `torch.masked`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import DimsType, canonicalize_dims

from meta_overrides.dynamo import CallFunction, StandIn, with_call_rules
from meta_overrides.stand_ins import with_full_mask, with_full_masks
from meta_overrides.unbacked import (
    OpKernel,
    defer_broadcast,
    is_unbacked,
    is_undecided,
    may_be_empty,
    override,
    to_opmath,
)

__all__ = ["log_softmax", "logsumexp", "masked_calls", "softmax"]

_MASKED_OPS = (
    *("amax", "amin", "argmax", "argmin", "logsumexp", "mean", "median", "norm", "prod", "std", "sum", "var"),
    *("cumprod", "cumsum", "log_softmax", "normalize", "softmax", "softmin"),
)


@override
def logsumexp(original: OpKernel, self: torch.Tensor, dim: DimsType, keepdim: bool = False) -> torch.Tensor:
    if not may_be_empty(self):
        return original(self, dim, keepdim)
    dtype = self.dtype if self.is_floating_point() or self.is_complex() else torch.get_default_dtype()
    values = to_opmath(self.to(dtype))
    dims = canonicalize_dims(self.ndim, [dim] if isinstance(dim, int) else dim) or tuple(range(self.ndim))
    largest = _largest(values.real, dims)
    shift = largest.masked_fill(largest.isinf(), 0)
    result = (values - shift).exp().sum(dims, keepdim=True).log() + shift
    return (result if keepdim else result.squeeze(dims)).to(dtype)


@override
def softmax(original: OpKernel, self: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    if not may_be_empty(self):
        return original(self, dim, half_to_float)
    weights = _shifted_to_zero(self, dim).exp()
    return (weights / weights.sum(dim, keepdim=True)).to(torch.float32 if half_to_float else self.dtype)


@override
def log_softmax(original: OpKernel, self: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    if not may_be_empty(self):
        return original(self, dim, half_to_float)
    shifted = _shifted_to_zero(self, dim)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).to(torch.float32 if half_to_float else self.dtype)


def _shifted_to_zero(scores: torch.Tensor, dim: int) -> torch.Tensor:
    scores = to_opmath(scores.contiguous())
    return scores - _largest(scores, canonicalize_dims(scores.ndim, [dim]))


def _largest(values: torch.Tensor, dims: Sequence[int]) -> torch.Tensor:
    """`amax` with `keepdim`, but -inf for no values, which `amax` refuses."""
    for dim in dims:
        if is_undecided(values.size(dim) == 0):
            # Moved last, because torch 2.9 refuses an empty dimension that comes after a padded one.
            values = torch.constant_pad_nd(values.movedim(dim, -1), [0, 1], -math.inf).movedim(-1, dim)
    return values.amax(dims, keepdim=True)


def masked_calls(call_function: CallFunction) -> CallFunction:
    """Settles the comparison of the mask's shape with the input's that the operations of `torch.masked` begin with."""
    rules = {getattr(torch.masked, name): _masked_rule for name in _MASKED_OPS}
    return with_call_rules(call_function, rules | {torch.masked.logaddexp: _masked_pair_rule})


def _masked_rule(input: Any, *args: Any, mask: Any = None, **kwargs: Any) -> StandIn | None:
    return with_full_mask if _must_broadcast(mask, input) else None


def _masked_pair_rule(
    input: Any, other: Any, *, input_mask: Any = None, other_mask: Any = None, **kwargs: Any
) -> StandIn | None:
    must_broadcast = [_must_broadcast(input_mask, input), _must_broadcast(other_mask, other)]
    return with_full_masks if any(must_broadcast) else None


def _must_broadcast(mask: Any, input: Any) -> bool:
    """Asserts that `mask` fits `input`, and says whether comparing their shapes would need a guard even so."""
    if not isinstance(mask, torch.Tensor) or not isinstance(input, torch.Tensor) or not is_unbacked((mask, input)):
        return False
    defer_broadcast(mask.shape, input.shape, "Expected the mask to broadcast to the input")
    return any(is_undecided(size == other) for size, other in zip(mask.shape, input.shape))
