"""Matrix products and distances, with an unbacked size in a batch, a free or a contracted dimension."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import canonicalize_dims
from torch.fx.experimental.symbolic_shapes import statically_known_true

from meta_overrides.samples import empty_like_sample
from meta_overrides.unbacked import (
    OpKernel,
    assume_no_broadcast,
    defer_broadcast,
    defer_equal_sizes,
    is_undecided,
    may_be_empty,
    override,
    to_opmath,
)

__all__ = ["addmv", "baddbmm", "bilinear", "cdist", "cdist_backward", "inner", "matmul", "tensordot"]

# cdist's compute modes, and the number of rows above which the first of them multiplies matrices.
_MM_IF_LARGE = 0
_ALWAYS_MM = 1
_LARGE = 25


@override
def addmv(
    original: OpKernel, self: torch.Tensor, mat: torch.Tensor, vec: torch.Tensor, *, beta: Any = 1, alpha: Any = 1
) -> torch.Tensor:
    is_valid = mat.ndim == 2 and self.dtype == mat.dtype == vec.dtype
    if not is_valid or beta == 0 or not is_undecided(mat.size(0) == 0):
        return original(self, mat, vec, beta=beta, alpha=alpha)
    assume_no_broadcast(self.shape, mat.shape[:1])
    if not self.is_floating_point() and not self.is_complex():
        beta, alpha = int(beta), int(alpha)
    product = torch.mv(to_opmath(mat), to_opmath(vec))
    return (alpha * product + beta * to_opmath(self).expand(product.shape)).to(self.dtype)


@override
def baddbmm(
    original: OpKernel, self: torch.Tensor, batch1: torch.Tensor, batch2: torch.Tensor, **scales: Any
) -> torch.Tensor:
    if batch1.ndim == batch2.ndim == 3:
        message = "Expected batch2 to have the batch size of batch1, and a row for each of its columns"
        defer_equal_sizes((batch1.size(0), batch1.size(2)), batch2.shape[:2], message)
        shape = (*batch1.shape[:2], batch2.size(2))
        defer_broadcast(self.shape, shape, "Expected the input to broadcast to the product")
    return original(self, batch1, batch2, **scales)


@override
def matmul(original: OpKernel, self: torch.Tensor, other: torch.Tensor, **options: Any) -> torch.Tensor:
    defer_broadcast(self.shape[:-2], other.shape[:-2], "Expected the batch sizes of the matrices to broadcast")
    return original(self, other, **options)


@override
def tensordot(
    original: OpKernel, self: torch.Tensor, other: torch.Tensor, dims_self: Sequence[int], dims_other: Sequence[int]
) -> torch.Tensor:
    if len(dims_self) != len(dims_other) or self.dtype != other.dtype:
        return original(self, other, dims_self, dims_other)  # refused before any size is read
    left_dims, right_dims = canonicalize_dims(self.ndim, dims_self), canonicalize_dims(other.ndim, dims_other)
    assume_no_broadcast(list(map(self.size, left_dims)), list(map(other.size, right_dims)))
    for left, right in zip(left_dims, right_dims):
        # A contracted size of 1 broadcasts, which comes to summing the other operand.
        if statically_known_true(other.size(right) == 1):
            self = self.sum(left, keepdim=True, dtype=self.dtype)
        elif statically_known_true(self.size(left) == 1):
            other = other.sum(right, keepdim=True, dtype=other.dtype)
        else:
            message = (
                f"contracted dimensions need to match, but first has size {self.size(left)} in dim {left} "
                f"and second has size {other.size(right)} in dim {right}"
            )
            torch._check(self.size(left) == other.size(right), lambda message=message: message)
    left_free = [dim for dim in range(self.ndim) if dim not in left_dims]
    right_free = [dim for dim in range(other.ndim) if dim not in right_dims]
    product = torch.mm(_as_matrix(self, left_free, left_dims), _as_matrix(other, right_dims, right_free))
    return product.view([*map(self.size, left_free), *map(other.size, right_free)])


def _as_matrix(tensor: torch.Tensor, row_dims: Sequence[int], column_dims: Sequence[int]) -> torch.Tensor:
    rows, columns = math.prod(map(tensor.size, row_dims)), math.prod(map(tensor.size, column_dims))
    return tensor.permute([*row_dims, *column_dims]).reshape(rows, columns)


@override
def inner(original: OpKernel, self: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    defer_equal_sizes(self.shape[-1:], other.shape[-1:], "inner() the last dimension must match on both input tensors")
    return original(self, other)


@override
def bilinear(
    original: OpKernel,
    input1: torch.Tensor,
    input2: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    if input1.ndim != input2.ndim or weight.ndim != 3:
        return original(input1, input2, weight, bias)
    expected = (*input1.shape[:-1], *weight.shape[1:], weight.size(0))
    actual = (*input2.shape[:-1], input1.size(-1), input2.size(-1), weight.size(0) if bias is None else bias.size(0))
    for size, other in zip(expected, actual):
        torch._check(size == other, lambda: "bilinear(): the sizes of the inputs, weight and bias do not match")
    result = (torch.tensordot(input1, weight, ([-1], [1])) * input2.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@override
def cdist(
    original: OpKernel, x1: torch.Tensor, x2: torch.Tensor, p: float = 2.0, compute_mode: int | None = None
) -> torch.Tensor:
    if x1.ndim < 2 or x2.ndim < 2:
        return original(x1, x2, p, compute_mode)
    defer_equal_sizes(x1.shape[-1:], x2.shape[-1:], "X1 and X2 must have the same number of columns")
    defer_broadcast(x1.shape[:-2], x2.shape[:-2], "Expected the batch sizes of X1 and X2 to broadcast")
    # Without elements, the backward of the op below would give a gradient that lacks the broadcast batch.
    batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    x1, x2 = x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1)
    is_large = any(statically_known_true(x.size(-2) > _LARGE) for x in (x1, x2))
    if p == 2 and (compute_mode == _ALWAYS_MM or (compute_mode in (None, _MM_IF_LARGE) and is_large)):
        torch._check(x1.size(-1) == x2.size(-1), lambda: "X1 and X2 must have the same number of columns")
        torch._check(x1.is_floating_point(), lambda: f"cdist only supports floating-point dtypes, X1 got: {x1.dtype}")
        return torch._euclidean_dist(x1, x2)
    # This op picks its method at run time, and is right for no rows too.
    return torch.ops.aten._cdist_forward(x1, x2, p, compute_mode)


@override
def cdist_backward(
    original: OpKernel, grad: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, p: float, distances: torch.Tensor
) -> torch.Tensor:
    if not may_be_empty(x1) and not may_be_empty(x2):
        return original(grad, x1, x2, p, distances)
    shape = (*torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), *x1.shape[-2:])
    return empty_like_sample(shape, original, grad, x1, x2, p, distances)
