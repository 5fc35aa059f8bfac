"""256 random projections of a tensor, to which each shard adds its own share.

The tensor is read as a matrix X, and its sketch is L' X R. L has 16 weights of either sign for each row of X, and R
for each column, and they depend only on the global index of that row or column. So the sketch is linear: those of the
shards add up to that of the whole, and the difference of two sketches is the sketch of the difference, with about its
norm. The product is taken in float64, because an update is a small difference of two large sketches, and because
neither TF32 nor autocast touches that dtype.
"""

import functools
import math

import torch
import torch.nn.functional as F

from dtensor_fixes.comparing.folder import SKETCH_SIDE
from dtensor_fixes.comparing.indices import flat_indices, uniform
from dtensor_fixes.comparing.shards import Box, Shard, tiles

# On a CPU a tile should stay in the cache. On an accelerator it should be worth a launch; three of these take 48 MiB.
_TILE_ON_CPU, _TILE_ON_ACCELERATOR = 2**16, 2**21
# This bounds the size of the weights for a tile of a narrow matrix.
_LONGEST_SIDE = 2048
_ROW_SEED, _COLUMN_SEED = 0x3C6EF372, 0x9E3779B9
# With it, a sketch has the norm of its tensor on average.
_WEIGHT_SCALE = math.sqrt(3 / SKETCH_SIDE)


def sketch(shard: Shard) -> torch.Tensor:
    return _sketches(shard, None)[0] * shard.weight


def sketch_with_gradient(value: Shard, gradient: Shard) -> torch.Tensor:
    """Of the value, the gradient and their elementwise product. The last is NaN where this rank cannot form it."""
    is_laid_out_alike = value.boxes == gradient.boxes and value.local.device == gradient.local.device
    if not is_laid_out_alike or value.is_partial:
        of_value = sketch(value)
        return torch.stack([of_value, sketch(gradient).to(of_value.device), torch.full_like(of_value, math.nan)])
    sketches = _sketches(value, gradient)
    if gradient.weight != 1:
        sketches[1:] *= gradient.weight
    return sketches


def release_weights() -> None:
    _weights.cache_clear()


def _sketches(value: Shard, gradient: Shard | None) -> torch.Tensor:
    device = torch.device("cpu") if value.local.is_mps else value.local.device  # MPS has no float64.
    count = 1 if gradient is None else 3
    most_elements = _TILE_ON_CPU if device.type == "cpu" else _TILE_ON_ACCELERATOR
    is_vector = math.prod(value.shape) == max(value.shape, default=1)
    total = None
    for tile in tiles(value.boxes, most_elements, math.inf if is_vector else _LONGEST_SIDE):
        stacked = torch.empty((count, *tile.shape), dtype=torch.float64, device=device)
        layers = stacked.unbind()
        layers[0].copy_(value.part(tile))
        if gradient is not None:
            layers[1].copy_(gradient.part(tile))
            torch.mul(layers[0], layers[1], out=layers[2])
        if is_vector:
            share = _project_vector(stacked.view(count, -1), math.prod(value.shape), sum(tile.offsets))
        else:
            share = _project(stacked, value.shape, tile)
        total = share if total is None else total.add_(share)
    if total is None:  # The shard is empty.
        return torch.zeros(count, SKETCH_SIDE, SKETCH_SIDE, dtype=torch.float64, device=device)
    return total


def _project(stacked: torch.Tensor, full_shape: tuple[int, ...], tile: Box) -> torch.Tensor:
    cut, count = _dims_for_rows(full_shape), stacked.size(0)
    left = _weights(_ROW_SEED, full_shape[:cut], tile.offsets[:cut], tile.shape[:cut], stacked.device)
    right = _weights(_COLUMN_SEED, full_shape[cut:], tile.offsets[cut:], tile.shape[cut:], stacked.device)
    # The rows first: on a CPU that takes half the time.
    flat = torch.bmm(left.expand(count, -1, -1), stacked.view(count, left.size(1), -1))
    return F.linear(flat, right)


def _project_vector(stacked: torch.Tensor, full_length: int, offset: int) -> torch.Tensor:
    """As a single column it would have just 16 independent projections, so it is folded into rows."""
    width = min(math.isqrt(full_length), _LONGEST_SIDE)
    first_row, before = divmod(offset, width)
    after = -(offset + stacked.size(1)) % width
    if before or after:
        stacked = F.pad(stacked, (before, after))
    tile = Box((first_row, 0), (0, 0), (stacked.size(1) // width, width))
    return _project(stacked, (math.ceil(full_length / width), width), tile)


@functools.lru_cache(maxsize=1024)
def _dims_for_rows(shape: tuple[int, ...]) -> int:
    """How many leading dimensions make the matrix most nearly square."""
    return min(range(1, len(shape)), key=lambda cut: max(math.prod(shape[:cut]), math.prod(shape[cut:])))


@functools.lru_cache(maxsize=128)
def _weights(
    seed: int, full_shape: tuple[int, ...], offsets: tuple[int, ...], shape: tuple[int, ...], device: torch.device
) -> torch.Tensor:
    """A column of them for each index in the box."""
    indices = flat_indices((*full_shape, SKETCH_SIDE), (*offsets, 0), (*shape, SKETCH_SIDE), device)
    return uniform(indices.view(-1, SKETCH_SIDE).t().contiguous(), seed).double() * _WEIGHT_SCALE
