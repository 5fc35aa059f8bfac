"""The ops that routing is written with, over an unbacked number of tokens."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._prims_common import DimsType, canonicalize_dim, is_integer_dtype
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_or

from meta_overrides.dynamo import CallFunction, StandIn, with_call_rules
from meta_overrides.samples import empty_like_sample
from meta_overrides.stand_ins import arange_of_numbers, one_hot_of_all_classes
from meta_overrides.unbacked import (
    OpKernel,
    Size,
    assume_no_broadcast,
    defer_equal_sizes,
    may_be_empty,
    override,
)

__all__ = [
    "cummax_or_cummin",
    "cummaxmin_backward",
    "indexing_calls",
    "repeat_interleave",
    "roll",
    "searchsorted",
    "take",
    "take_along_dim",
]


@override
def roll(original: OpKernel, self: torch.Tensor, shifts: DimsType, dims: DimsType = ()) -> torch.Tensor:
    if not may_be_empty(self):
        return original(self, shifts, dims)
    shifts, dims = (each if isinstance(each, Sequence) else (each,) for each in (shifts, dims))
    torch._check(len(shifts) > 0, lambda: "`shifts` required")
    if not dims and len(shifts) == 1:
        return _roll_along(self.flatten(), shifts[0], 0).view(self.shape)
    message = f"shifts and dimensions must align. shifts: {len(shifts)}, dims:{len(dims)}"
    torch._check(len(shifts) == len(dims), lambda: message)
    for shift, dim in zip(shifts, dims):
        self = _roll_along(self, shift, dim)
    return self


def _roll_along(tensor: torch.Tensor, shift: Size, dim: int) -> torch.Tensor:
    length = tensor.size(dim)
    sources = torch.arange(length, device=tensor.device) - shift
    return tensor.index_select(dim, sources.remainder(torch.sym_max(length, 1)))


@override
def cummax_or_cummin(original: OpKernel, self: torch.Tensor, dim: int) -> tuple[torch.Tensor, torch.Tensor]:
    canonicalize_dim(self.ndim, dim)
    return self.new_empty(self.shape), self.new_empty(self.shape, dtype=torch.int64)


@override
def cummaxmin_backward(
    original: OpKernel, grad: torch.Tensor, input: torch.Tensor, indices: torch.Tensor, dim: int
) -> torch.Tensor:
    if not may_be_empty(input):
        return original(grad, input, indices, dim)
    return grad.new_zeros(input.shape).scatter_add(dim, indices, grad)


@override
def take(original: OpKernel, self: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    can_take = sym_or(self.numel() != 0, index.numel() == 0)
    torch._check_index(can_take, lambda: "take(): tried to take from an empty tensor")
    return empty_like_sample(index.shape, original, self.new_empty(1), index)


@override
def take_along_dim(
    original: OpKernel, self: torch.Tensor, indices: torch.Tensor, dim: int | None = None
) -> torch.Tensor:
    if indices.dtype != torch.int64 or (dim is not None and self.ndim != indices.ndim):
        return original(self, indices, dim)  # refused before any size is read
    if dim is None:
        self, indices, dim = self.flatten(), indices.flatten(), 0
    dim = canonicalize_dim(self.ndim, dim)
    shapes = _with_size(self.shape, dim, 1), _with_size(indices.shape, dim, 1)
    assume_no_broadcast(*shapes)
    others = torch.broadcast_shapes(*shapes)
    length = self.size(dim)
    indices = torch.where(indices < 0, indices + length, indices)
    indices = indices.expand(_with_size(others, dim, indices.size(dim)))
    return self.expand(_with_size(others, dim, length)).gather(dim, indices)


def _with_size(shape: Sequence[Size], dim: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


@override
def searchsorted(original: OpKernel, sorted_sequence: torch.Tensor, self: Any, **options: Any) -> torch.Tensor:
    if isinstance(self, torch.Tensor):
        message = "torch.searchsorted(): the first N-1 dimensions of boundaries and input value must match"
        defer_equal_sizes(sorted_sequence.shape[:-1], self.shape[:-1], message)
    if (sorter := options.get("sorter")) is not None:
        message = "torch.searchsorted(): boundary and sorter must have the same size"
        defer_equal_sizes(sorted_sequence.shape, sorter.shape, message)
    return original(sorted_sequence, self, **options)


@override
def repeat_interleave(
    original: OpKernel, self: torch.Tensor, repeats: torch.Tensor, dim: int | None = None, **options: Any
) -> torch.Tensor:
    if repeats.ndim != 1 or statically_known_true(repeats.size(0) == 1):
        return original(self, repeats, dim, **options)
    length = self.numel() if dim is None else self.size(dim)
    assume_no_broadcast(repeats.shape, [length])
    defer_equal_sizes(repeats.shape, [length], "repeats must have the same size as input along dim")
    return original(self, repeats, dim, **options)


def indexing_calls(call_function: CallFunction) -> CallFunction:
    """Has Dynamo see the numbers that `arange` and `one_hot` read from tensors, which sizes then depend on."""
    return with_call_rules(call_function, {torch.arange: _arange_rule, F.one_hot: _one_hot_rule})


def _arange_rule(*args: Any, **kwargs: Any) -> StandIn | None:
    # The argument parser reads a tensor bound itself, and the compiler can recover it only if it is the very length.
    names = ("start", "end", "step") if len(args) > 1 else ("end",)
    bounds: dict[str, Any] = {"start": 0, "step": 1, **dict(zip(names, args)), **kwargs}
    tensors = [bounds[name] for name in ("start", "end", "step") if isinstance(bounds.get(name), torch.Tensor)]
    if not any(map(_is_read_at_run_time, tensors)) or any(t.ndim or not is_integer_dtype(t.dtype) for t in tensors):
        return None
    start, step = bounds["start"], bounds["step"]
    is_length = isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1)
    return None if is_length else arange_of_numbers


def _one_hot_rule(input: Any, num_classes: Any = -1) -> StandIn | None:
    if not _is_read_at_run_time(input) or input.dtype != torch.int64:
        return None
    counts_classes = isinstance(num_classes, int) and num_classes == -1
    return one_hot_of_all_classes if counts_classes else None


def _is_read_at_run_time(value: Any) -> bool:
    """Whether `value.item()` would stay in the graph, rather than break it or give a constant."""
    if not isinstance(value, FakeTensor) or value.constant is not None:
        return False
    return value.fake_mode.shape_env is not None and value.fake_mode.shape_env.allow_scalar_outputs
