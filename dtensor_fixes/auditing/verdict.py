"""Says whether a call was right, from the full values of what went in and what came out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from dtensor_fixes.auditing.calls import Call
from dtensor_fixes.auditing.copied_views import View
from dtensor_fixes.auditing.pieces import Whole
from dtensor_fixes.auditing.reference import Reference, is_uninitialized, may_include_log_softmax, name_of
from dtensor_fixes.auditing.tolerance import (
    ROUNDINGS,
    difference,
    epsilon,
    finite_magnitude,
    is_inexact,
    rounding_bound,
    widened,
)

_NLL_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")
_MEAN_REDUCTION = 1


class Fault(NamedTuple):
    kind: str
    error: float
    detail: str
    # The position of the input, if it was faulty before the op ran.
    in_input: int | None = None


def fault_in_claims(whole: Whole, name: str) -> Fault | None:
    """Whether the ranks hold what the tensor's placements say."""
    if whole.misfit:
        return Fault("shape", math.inf, f"{name} of shape {whole.layout.shape} {whole.misfit}")
    if whole.disagreement:
        detail = f"{name} claims to be replicated, but the ranks differ by up to {whole.disagreement:.3g}"
        return Fault("ranks-disagree", whole.disagreement, detail)
    return None


def fault_in_outputs(call: Call, inputs: Sequence[Whole], outputs: Sequence[Whole | None]) -> Fault | None:
    fault = _first_fault(Reference(call, inputs), inputs, outputs)
    if fault and may_include_log_softmax(call):
        return _first_fault(Reference(call, inputs, through_log_softmax=True), inputs, outputs) and fault
    return fault


def fault_in_base(base: Whole, views: Sequence[View], written: Whole) -> Fault | None:
    """Whether a write to a view, which `views` made of `base`, has reached `base`."""
    if base.value is None or written.value is None:
        return None
    seen = base.value
    for view in views:
        seen = view.run_on(seen)
    if seen.untyped_storage() is not base.value.untyped_storage() or seen.shape != written.value.shape:
        return None  # On plain tensors it would be a copy too.
    errors, bound = difference(written.value, seen), 0.0
    if base.magnitude is not None and base.magnitude.numel():
        bound = rounding_bound(seen, base.magnitude.max(), epsilon(seen.dtype), length=1)
    if (errors <= bound).all():
        return None
    error = errors.max().item()
    detail = f"it writes to a copy that {views[0].op} made of a {base.layout.label} tensor, which is off by {error:.3g}"
    return Fault("lost-write", error, detail)


def _first_fault(reference: Reference, inputs: Sequence[Whole], outputs: Sequence[Whole | None]) -> Fault | None:
    call = reference.call
    if len(outputs) != len(reference.outputs):
        return Fault("shape", math.inf, f"there are {len(outputs)} results, not {len(reference.outputs)}")
    if name_of(call.op) in _NLL_LOSSES and call.argument("reduction") != _MEAN_REDUCTION:
        outputs = outputs[:1]  # Only the backward of a mean reads the total weight.
    tensors, written = call.tensors(), call.written()
    for position, (got, want) in enumerate(zip(outputs, reference.outputs)):
        if got is None or want is None:
            continue
        name = "the result" if len(outputs) == 1 else f"result {position}"
        if got.layout.shape != want.shape:
            return Fault("shape", math.inf, f"{name} has the shape {got.layout.shape}, not {tuple(want.shape)}")
        if got.value is None:
            return fault_in_claims(got, name)
        if got.layout.dtype != want.dtype:
            return Fault("shape", math.inf, f"{name} is {got.layout.dtype}, not {want.dtype}")
        if reference.is_random or is_uninitialized(call.op):
            continue
        wrong = _wrong_elements(reference, position, got)
        if wrong is not None and position < len(written):
            before = next(whole.value for whole, tensor in zip(inputs, tensors) if tensor is written[position])
            if before is not None and before.shape == want.shape and not difference(got.value, before)[wrong].any():
                return _value_fault("lost-write", got.value, want, wrong, "the tensor has kept its old values")
        if got.disagreement and got.layout.label == "plain":
            return Fault("value", got.disagreement, f"{name} differs between ranks, by up to {got.disagreement:.3g}")
        if got.disagreement:
            return fault_in_claims(got, name)
        if wrong is not None:
            return _value_fault("value", got.value, want, wrong, f"{name} is wrong")
    return None


def _value_fault(kind: str, got: torch.Tensor, want: torch.Tensor, wrong: torch.Tensor, what: str) -> Fault:
    error = difference(got, want)[wrong].max().item()
    largest = finite_magnitude(want if is_inexact(want.dtype) else want.float()).max().item()
    where = f"in {int(wrong.sum())} of {wrong.numel()} elements"
    return Fault(kind, error, f"{what} {where}, off by up to {error:.3g} where right values reach {largest:.3g}")


def _wrong_elements(reference: Reference, position: int, got: Whole) -> torch.Tensor | None:
    """A mask, or None if there are none. The cheap explanations of a difference are tried first."""
    value, want = got.value, reference.outputs[position]
    assert value is not None
    if torch.equal(widened(value), widened(want)):
        return None
    chosen = reference.chosen_by(position, value)
    if chosen is not None:
        best = reference.chosen_by(position, want)
        wrong = (difference(chosen, best) > reference.input_rounding()).reshape(want.shape)
        return wrong if wrong.any() else None

    errors, bound = difference(value, want), 0.0
    if is_inexact(want.dtype):
        precision = max(reference.precision, epsilon(want.dtype))
        bound = rounding_bound(want, got.magnitude, precision, reference.reduction_length(want))
    if (errors > bound).any():
        bound = bound + ROUNDINGS * reference.noise(position)
    wrong = errors > bound
    return wrong if wrong.any() else None
