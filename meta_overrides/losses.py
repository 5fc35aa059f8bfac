"""Losses over an unbacked number of rows, where prediction and target may have been selected separately."""

from typing import Any

import torch
import torch.nn.functional as F

from meta_overrides.dynamo import CallFunction, StandIn, with_call_rules
from meta_overrides.stand_ins import loss_of_broadcast
from meta_overrides.unbacked import (
    OpKernel,
    Size,
    defer_broadcast,
    defer_equal_sizes,
    is_unbacked,
    is_undecided,
    may_be_empty,
    override,
)

__all__ = ["cross_entropy_loss", "loss_calls", "nll_loss_nd"]

_MEAN = 1
_SUM = 2
_TARGET_SIZE_MESSAGE = "Expected the target to match the size of the input"


def loss_calls(call_function: CallFunction) -> CallFunction:
    """Settles the comparison of shapes that the elementwise losses of `torch.nn.functional` begin with."""
    broadcasting = dict.fromkeys((F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss), _broadcasting_loss_rule)
    exact = dict.fromkeys((F.binary_cross_entropy, F.binary_cross_entropy_with_logits), _exact_loss_rule)
    return with_call_rules(call_function, broadcasting | exact)


def _broadcasting_loss_rule(input: Any, target: Any, *args: Any, weight: Any = None, **kwargs: Any) -> StandIn | None:
    if not _are_unbacked_tensors(input, target):
        return None
    defer_broadcast(input.shape, target.shape, _TARGET_SIZE_MESSAGE)
    if isinstance(weight, torch.Tensor):
        defer_equal_sizes(weight.shape, input.shape, "Weights and input must have the same size.")
    # Tuples are compared from the left, even if their lengths differ.
    needs_broadcast = any(is_undecided(size == other) for size, other in zip(input.shape, target.shape))
    return loss_of_broadcast if needs_broadcast else None


def _exact_loss_rule(input: Any, target: Any, weight: Any = None, *args: Any, **kwargs: Any) -> None:
    if _are_unbacked_tensors(input, target):
        defer_equal_sizes(input.shape, target.shape, _TARGET_SIZE_MESSAGE)
        if isinstance(weight, torch.Tensor):
            defer_broadcast(weight.shape, target.shape, "Expected the weight to broadcast to the target")


def _are_unbacked_tensors(*values: Any) -> bool:
    return all(isinstance(value, torch.Tensor) for value in values) and is_unbacked(values)


@override
def cross_entropy_loss(
    original: OpKernel,
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: Size = -100,
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    _defer_one_weight_per_class(self, weight)
    if self.ndim != target.ndim:
        _defer_one_index_per_position(self, target)
        return original(self, target, weight, reduction, ignore_index, label_smoothing)
    defer_equal_sizes(self.shape, target.shape, _TARGET_SIZE_MESSAGE)
    if self.shape != target.shape or not target.is_floating_point() or ignore_index >= 0 or label_smoothing > 1:
        return original(self, target, weight, reduction, ignore_index, label_smoothing)  # which refuses these
    return _cross_entropy_of_probabilities(self, target, weight, reduction, label_smoothing)


def _cross_entropy_of_probabilities(
    scores: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, reduction: int, smoothing: float
) -> torch.Tensor:
    class_dim = 0 if scores.ndim == 1 else 1
    classes = scores.size(class_dim)
    log_probabilities = scores.log_softmax(class_dim, dtype=scores.dtype)
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / classes
    terms = log_probabilities * target
    if weight is not None:
        message = f"cross_entropy: weight tensor should be defined either for all {classes} classes or no classes"
        torch._check(weight.ndim == 1 and weight.size(0) == classes, lambda: message)
        terms = terms * weight.view([classes if dim == class_dim else 1 for dim in range(scores.ndim)])
    if reduction == _MEAN:
        return -terms.sum() / (scores.numel() // torch.sym_max(classes, 1))  # 0 / 0 is eager's NaN for no rows
    return -terms.sum() if reduction == _SUM else -terms.sum(class_dim)


@override
def nll_loss_nd(
    original: OpKernel,
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: Size = -100,
) -> torch.Tensor:
    _defer_one_index_per_position(self, target)
    _defer_one_weight_per_class(self, weight)
    if self.ndim in (1, 2, 4) or target.ndim != self.ndim - 1 or not may_be_empty(self):
        return original(self, target, weight, reduction, ignore_index)
    # Other ranks are viewed as images, with a size of -1 that an empty tensor would leave ambiguous.
    torch._check(target.shape[1:] == self.shape[2:], lambda: f"Expected target size {self.shape[2:]} per sample")
    losses = original(self.flatten(2).unsqueeze(2), target.flatten(1).unsqueeze(1), weight, reduction, ignore_index)
    return losses if reduction in (_MEAN, _SUM) else losses.view(target.shape)


def _defer_one_index_per_position(scores: torch.Tensor, target: torch.Tensor) -> None:
    if scores.ndim > 1:
        defer_equal_sizes((scores.size(0), *scores.shape[2:]), target.shape, _TARGET_SIZE_MESSAGE)


def _defer_one_weight_per_class(scores: torch.Tensor, weight: torch.Tensor | None) -> None:
    if weight is not None and scores.ndim > 0:
        classes = scores.size(0 if scores.ndim == 1 else 1)
        defer_equal_sizes(weight.shape, [classes], "weight tensor should be defined either for all or no classes")
