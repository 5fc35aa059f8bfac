"""`torch.fft` over an unbacked batch, or along an unbacked length."""

from collections.abc import Sequence

import torch
from torch._prims_common import canonicalize_dims

from meta_overrides.samples import empty_like_sample
from meta_overrides.unbacked import OpKernel, Size, defer_check, is_undecided, override

__all__ = [
    "c2c",
    "c2r",
    "from_half_spectrum",
    "from_half_spectrum_2d",
    "from_half_spectrum_nd",
    "r2c",
    "transform",
    "transform_2d",
    "transform_nd",
]

Sizes = Sequence[Size] | None
Dims = Sequence[int] | None


@override
def c2c(original: OpKernel, self: torch.Tensor, dim: Sequence[int], normalization: int, forward: bool) -> torch.Tensor:
    return empty_like_sample(self.shape, original, self, dim, normalization, forward)


@override
def r2c(original: OpKernel, self: torch.Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> torch.Tensor:
    shape = list(self.shape)
    if onesided:
        shape[dim[-1]] = shape[dim[-1]] // 2 + 1
    return empty_like_sample(shape, original, self, dim, normalization, onesided)


@override
def c2r(original: OpKernel, self: torch.Tensor, dim: Sequence[int], normalization: int, length: Size) -> torch.Tensor:
    shape = list(self.shape)
    shape[dim[-1]] = length
    return empty_like_sample(shape, original, self, dim, normalization, length)


@override
def transform(
    original: OpKernel, self: torch.Tensor, n: Size | None = None, dim: int = -1, norm: str | None = None
) -> torch.Tensor:
    """`fft`, `ifft`, `rfft` and `ihfft`."""
    return original(_fitted(self, None if n is None else [n], [dim], is_half=False), n, dim, norm)


@override
def from_half_spectrum(
    original: OpKernel, self: torch.Tensor, n: Size | None = None, dim: int = -1, norm: str | None = None
) -> torch.Tensor:
    """`irfft` and `hfft`."""
    return original(_fitted(self, None if n is None else [n], [dim], is_half=True), n, dim, norm)


@override
def transform_nd(
    original: OpKernel, self: torch.Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None
) -> torch.Tensor:
    """`fftn`, `ifftn`, `rfftn` and `ihfftn`."""
    return original(_fitted(self, s, dim, is_half=False), s, dim, norm)


@override
def from_half_spectrum_nd(
    original: OpKernel, self: torch.Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None
) -> torch.Tensor:
    """`irfftn` and `hfftn`."""
    return original(_fitted(self, s, dim, is_half=True), s, dim, norm)


@override
def transform_2d(
    original: OpKernel, self: torch.Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None
) -> torch.Tensor:
    """`fft2`, `ifft2`, `rfft2` and `ihfft2`."""
    return original(_fitted(self, s, dim, is_half=False), s, dim, norm)


@override
def from_half_spectrum_2d(
    original: OpKernel, self: torch.Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None
) -> torch.Tensor:
    """`irfft2` and `hfft2`."""
    return original(_fitted(self, s, dim, is_half=True), s, dim, norm)


def _fitted(signal: torch.Tensor, points: Sizes, dims: Dims, is_half: bool) -> torch.Tensor:
    """`signal` cut or padded to the lengths that the transform reads, wherever torch could not tell which to do.

    With `is_half`, the last of `dims` holds one half of a symmetric spectrum.
    """
    if dims is None:
        dims = range(signal.ndim) if points is None else range(-len(points), 0)
    for position, dim in enumerate(canonicalize_dims(signal.ndim, list(dims))):
        size = signal.size(dim)
        holds_half = is_half and position == len(dims) - 1
        count = -1 if points is None or position >= len(points) else points[position]
        if isinstance(count, int) and count == -1:
            defer_check(size >= (2 if holds_half else 1), "Invalid number of data points specified")
            continue
        defer_check(count >= 1, "Invalid number of data points specified")
        length = count // 2 + 1 if holds_half else count
        if is_undecided(size < length) or is_undecided(size > length):
            zeros = signal.new_zeros(*signal.shape[:dim], length, *signal.shape[dim + 1 :])
            signal = torch.cat([signal, zeros], dim).index_select(dim, torch.arange(length, device=signal.device))
    return signal
