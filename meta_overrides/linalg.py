"""Solvers and inverses over an unbacked batch of matrices."""

from typing import Any

import torch

from meta_overrides.samples import empty_like_sample
from meta_overrides.unbacked import (
    OpKernel,
    Size,
    assume_no_broadcast,
    can_break_graph,
    defer_broadcast,
    defer_equal_sizes,
    is_unbacked,
    is_undecided,
    override,
)

__all__ = ["logdet", "lu_solve", "pinv", "solve", "solve_triangular"]


@override
def solve(original: OpKernel, A: torch.Tensor, B: torch.Tensor, **options: Any) -> Any:
    _defer_square(A)
    # With one dimension less, B is a batch of vectors exactly if it has the batch sizes of A. Against a static size,
    # either reading could be meant, and neither is assumed.
    if B.ndim == A.ndim - 1 and all(is_unbacked(size) == is_unbacked(other) for size, other in zip(A.shape, B.shape)):
        if can_break_graph() and any(is_undecided(size == other) for size, other in zip(A.shape, B.shape)):
            return original(A, B, **options)  # B may as well be one matrix for the whole batch
        defer_equal_sizes(A.shape[:-1], B.shape, "linalg.solve: Expected B to hold a vector for each matrix of A")
    return original(A, B, **options)


@override
def lu_solve(
    original: OpKernel, LU: torch.Tensor, pivots: torch.Tensor, B: torch.Tensor, **options: Any
) -> torch.Tensor:
    if LU.ndim < 2 or B.ndim < 2:
        return original(LU, pivots, B, **options)
    defer_equal_sizes(LU.shape[:-1], pivots.shape, "Expected LU.shape[:-1] and pivots.shape to be the same")
    return empty_like_sample(_solution_shape(LU, B, options.get("left", True)), original, LU, pivots, B, **options)


@override
def solve_triangular(original: OpKernel, A: torch.Tensor, B: torch.Tensor, **options: Any) -> torch.Tensor:
    if A.ndim < 2 or B.ndim < 2:
        return original(A, B, **options)
    return empty_like_sample(_solution_shape(A, B, options.get("left", True)), original, A, B, **options)


@override
def pinv(original: OpKernel, self: torch.Tensor, **options: Any) -> torch.Tensor:
    if self.ndim < 2:
        return original(self, **options)
    if options.get("hermitian"):
        _defer_square(self)
    for tolerance in (options.get("atol"), options.get("rtol")):
        if tolerance is not None:
            defer_broadcast(tolerance.shape, self.shape[:-2], "Expected the tolerance to broadcast to the batch")
    return empty_like_sample((*self.shape[:-2], self.size(-1), self.size(-2)), original, self, **options)


@override
def logdet(original: OpKernel, self: torch.Tensor) -> torch.Tensor:
    _defer_square(self)
    return original(self)


def _defer_square(matrices: torch.Tensor) -> None:
    defer_equal_sizes(matrices.shape[-2:-1], matrices.shape[-1:], "A must be batches of square matrices")


def _solution_shape(A: torch.Tensor, B: torch.Tensor, left: bool) -> tuple[Size, ...]:
    """The shape of X in `A @ X = B`, or in `X @ A = B` if not `left`."""
    torch._check(A.size(-2) == A.size(-1), lambda: "A must be batches of square matrices")
    torch._check(A.size(-1) == B.size(-2 if left else -1), lambda: "Incompatible shapes of A and B")
    assume_no_broadcast(A.shape[:-2], B.shape[:-2])
    return (*torch.broadcast_shapes(A.shape[:-2], B.shape[:-2]), *B.shape[-2:])
