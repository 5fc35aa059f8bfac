"""How far a right result may be from the reference, given that sharding changes the order of rounding."""

import math

import torch

from dtensor_fixes.float32_modes import EPSILON_OF_MODE, convolution_mode, matmul_mode

# The number of roundings, in the result's own precision, that any op is allowed.
ROUNDINGS = 4

# The ends of the names of the ops that multiply matrices, such as addmm, baddbmm and _grouped_mm.
_PRODUCTS = ("mm", "mv", "matmul", "linear", "attention", "_addmm_activation", "_cdist_forward", "_euclidean_dist")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if is_inexact(dtype) else 0.0


def float32_epsilon(op: torch._ops.OpOverload, device_type: str) -> float:
    """What `op` may round float32 to. Under TF32 the shape picks the kernel, so a shard and the whole round apart."""
    name, modes = op._opname.removesuffix("_").removesuffix("_backward"), []
    is_custom = op.namespace != "aten"  # It may have any op inside.
    if is_custom or name.endswith(_PRODUCTS):
        modes.append(matmul_mode(device_type))
    if "convolution" in name:
        modes.append(convolution_mode(device_type))
    return max([epsilon(torch.float32), *(EPSILON_OF_MODE.get(mode, 0.0) for mode in modes)])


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
