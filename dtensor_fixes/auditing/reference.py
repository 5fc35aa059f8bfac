"""Runs an op on full tensors, without a trace in the job's random state."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.auditing.calls import Call, leaves_in, tensors_in
from dtensor_fixes.auditing.pieces import Whole
from dtensor_fixes.auditing.result import CannotCheck
from dtensor_fixes.auditing.tolerance import (
    ROUNDINGS,
    difference,
    epsilon,
    finite_magnitude,
    float32_epsilon,
    is_inexact,
    widened,
)

aten = torch.ops.aten

_UNINITIALIZED = {"empty_like", "new_empty", "new_empty_strided", "resize_", "resize_as_"}
_FIRST_OF_EQUALS = {"argmax", "argmin", "max", "min"}
# Their last result is indices along `dim`. Unless the op promises an order, any of several equal elements is right.
_CHOOSING = {
    *_FIRST_OF_EQUALS,
    "argsort",
    "cummax",
    "cummin",
    "kthvalue",
    "median",
    "mode",
    "nanmedian",
    "sort",
    "topk",
}
# All upwards, all downwards, and then at random.
_NUDGES = (1, -1, None, None, None, None, None, None)


def name_of(op: torch._ops.OpOverload) -> str:
    return op._schema.name.partition("::")[2]


def is_uninitialized(op: torch._ops.OpOverload) -> bool:
    return name_of(op) in _UNINITIALIZED


def returns_scratch_space(op: torch._ops.OpOverload) -> bool:
    """Whether all results after the first are the kernel's own business."""
    return name_of(op).startswith("_scaled_dot_product") and "backward" not in name_of(op)


def outputs_of(call: Call, result: Any) -> list[Any]:
    """The tensors that a call wrote to, then whatever else it returned."""
    written = call.written()
    returned = [each for each in leaves_in(result) if not any(each is tensor for tensor in written)]
    if returns_scratch_space(call.op):
        returned = returned[:1]
    return [*written, *returned]


class Reference:
    """`call` on the full values of its inputs, which are in the order of `Call.tensors`."""

    def __init__(self, call: Call, inputs: Sequence[Whole], through_log_softmax: bool = False) -> None:
        self.call, self._inputs, self._through_log_softmax = call, inputs, through_log_softmax
        self.is_random = False
        self.outputs = self._run([each.value for each in inputs])

    @property
    def precision(self) -> float:
        """The coarsest among the inputs, the dtypes asked for, and what the op computes float32 in."""
        named = [each for each in leaves_in([self.call.args, list(self.call.kwargs.values())]) if _is_dtype(each)]
        named += self.call.redistribution.dtypes if self.call.redistribution else ()
        dtypes = [*named, *(each.layout.dtype for each in self._inputs)]
        coarsest = max(map(epsilon, dtypes))
        if torch.float32 in dtypes:
            return max(coarsest, float32_epsilon(self.call.op, self.call.mesh().device_type))
        return coarsest

    def input_rounding(self) -> float:
        """How much the first input depends on the order in which its pending terms are added."""
        first = self._inputs[0]
        return 0.0 if first.magnitude is None else ROUNDINGS * self.precision * first.magnitude.max().item()

    def reduction_length(self, output: torch.Tensor) -> float:
        """An upper estimate of how many numbers went into one element of `output`."""
        if torch.Tag.pointwise in self.call.op.tags or self.call.op.is_view:
            return 1
        shapes = [each.layout.shape for each in self._inputs]
        longest_dim = max((size for shape in shapes for size in shape), default=1)
        return max(longest_dim, max(map(math.prod, shapes)) / max(output.numel(), 1))

    def chosen_by(self, position: int, indices: torch.Tensor) -> torch.Tensor | None:
        """The elements that an output of indices points to; None if it is no such output, or is out of range."""
        source, dim = self._inputs[0].value, self.call.argument("dim")
        is_indices = position == len(self.outputs) - 1 and (position > 0 or name_of(self.call.op).startswith("arg"))
        if name_of(self.call.op) not in _CHOOSING or not is_indices or source is None or not source.ndim:
            return None
        if dim is None:
            source, indices, dim = source.flatten(), indices.flatten(), 0
        if indices.ndim < source.ndim:
            indices = indices.unsqueeze(dim)
        if indices.min() < 0 or indices.max() >= source.size(dim):
            return None
        has_order_for_ties = self.call.argument("stable") or name_of(self.call.op) in _FIRST_OF_EQUALS
        if has_order_for_ties and self._inputs[0].magnitude is None:
            return None
        if name_of(self.call.op) in ("argsort", "sort", "topk") and (indices.sort(dim)[0].diff(dim=dim) == 0).any():
            return None
        return source.gather(dim, indices)

    def noise(self, position: int) -> torch.Tensor:
        """How far each element of an output moves when the inputs move by a rounding error.

        That covers cancellation, ill-conditioned ops, and a comparison or cast of a sum that lies on the edge.
        """
        want, generator = self.outputs[position], torch.Generator().manual_seed(0)
        is_pointwise = torch.Tag.pointwise in self.call.op.tags or name_of(self.call.op) == "_to_copy"
        # Other ops round on the way, which is like an error in any input.
        only_pending = is_pointwise or not is_inexact(want.dtype)
        noise = difference(want, want)
        for sign in _NUDGES:
            values = [_nudged(each, self.precision, sign, generator, only_pending) for each in self._inputs]
            moved = self._run(values)[position]
            if moved.shape == want.shape:
                noise = torch.maximum(noise, difference(moved, want))
        if only_pending:
            # Where not even the first digit holds, as next to a pole, any value will do.
            is_open = (2 * noise > widened(want).abs()) & (want != 0) if is_inexact(want.dtype) else noise > 0
            return noise.masked_fill(is_open, math.inf)
        if name_of(self.call.op).startswith(("embedding_dense_backward", "index_add", "index_put", "scatter")):
            # These add in the tensor's own dtype, so the reference has an error of its own.
            exact = self._run([_doubled(each.value) for each in self._inputs])[position]
            noise = torch.maximum(noise, difference(exact.to(want.dtype), want))
        return noise.nan_to_num(0, 0).max().expand_as(noise)

    def _run(self, values: Sequence[Any]) -> list[Any]:
        remaining = iter(values)

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return next(remaining).clone()
            return None if isinstance(leaf, torch.Generator) else leaf

        call, device = self.call.map(plain), values[0].device
        before = _random_state(device)
        try:
            result = call.run()
            if self._through_log_softmax:
                result = aten._log_softmax_backward_data(result, call.args[1], min(result.ndim - 1, 1), result.dtype)
        except Exception as error:
            message = str(error).strip().partition("\n")[0]
            raise CannotCheck(f"on the full tensors it raises {type(error).__name__}: {message}") from None
        finally:
            if not all(map(torch.equal, before, _random_state(device))):
                self.is_random = True
                _set_random_state(device, before)
        return [as_tensor(each) for each in outputs_of(call, result)]


def as_tensor(output: Any) -> torch.Tensor | None:
    """Ops such as `item` and `equal` return numbers."""
    if isinstance(output, bool | int | float | complex):
        dtype = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}[type(output)]
        return torch.tensor(output, dtype=dtype, device="cpu")
    return next(iter(tensors_in(output)), None)


def _is_dtype(value: object) -> bool:
    return isinstance(value, torch.dtype)


def may_include_log_softmax(call: Call) -> bool:
    """Under `loss_parallel()`, the backward of nll_loss may do the work of log_softmax's too, which then does none."""
    is_handled = call.op in DTensor._op_dispatcher._custom_op_handlers
    return is_handled and name_of(call.op) in ("nll_loss_backward", "nll_loss2d_backward")


def _doubled(value: Any) -> torch.Tensor:
    return value.double() if value.is_floating_point() else value


def _nudged(whole: Whole, precision: float, sign: int | None, generator: torch.Generator, only_pending: bool) -> Any:
    value: Any = whole.value
    if not is_inexact(value.dtype) or (only_pending and whole.magnitude is None):
        return value
    size = finite_magnitude(value if whole.magnitude is None else whole.magnitude)
    signs = sign or torch.randint(2, value.shape, generator=generator, device="cpu").to(value.device) * 2 - 1
    return torch.empty_like(value).copy_(widened(value) + signs * precision * size)


def _random_state(device: torch.device) -> list[torch.Tensor]:
    own = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *own]


def _set_random_state(device: torch.device, states: list[torch.Tensor]) -> None:
    torch.set_rng_state(states[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(states[1], device)
