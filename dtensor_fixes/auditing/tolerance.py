"""How far a right result may be from the reference, given that sharding changes the order of rounding."""

import math

import torch

# The number of roundings, in the result's own precision, that any op is allowed.
ROUNDINGS = 4


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if is_inexact(dtype) else 0.0


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype that kernels add numbers of `dtype` in."""
    if dtype.is_complex:
        return torch.complex64 if dtype.itemsize < 8 else dtype
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(accumulator(tensor.dtype))


def difference(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """Per element: 0 for equal values, NaN and infinity included, and infinite where just one of them is NaN."""
    if not is_inexact(want.dtype):
        return torch.where(got == want, 0, (got.long() - want.long()).abs().float().clamp(min=1))
    got, want = widened(got), widened(want)
    same = (got == want) | (got.isnan() & want.isnan())
    return (got - want).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def largest_difference(got: torch.Tensor, want: torch.Tensor) -> float:
    return 0.0 if torch.equal(widened(got), widened(want)) else difference(got, want).max().item()


def finite_magnitude(tensor: torch.Tensor) -> torch.Tensor:
    return widened(tensor).abs().nan_to_num(0, 0)


def replica_tolerance(values: torch.Tensor, dtype: torch.dtype) -> float:
    """Replicas need not be equal to the bit, since kernels that add atomically do so in any order."""
    if not is_inexact(dtype):
        return 0.0
    return max(2 * epsilon(dtype), 64 * epsilon(accumulator(dtype))) * finite_magnitude(values).max().item()


def rounding_bound(want: torch.Tensor, terms: torch.Tensor | None, precision: float, length: float) -> torch.Tensor:
    """For each element of a result that `length` numbers were added up for, with `terms` still to be added."""
    size = finite_magnitude(want)
    if terms is not None:
        size = torch.maximum(size, finite_magnitude(terms))
    bound = ROUNDINGS * precision * (size + torch.finfo(want.dtype).tiny)
    if length > 1:
        bound += math.sqrt(length) * epsilon(accumulator(want.dtype)) * size.max()
    return bound
