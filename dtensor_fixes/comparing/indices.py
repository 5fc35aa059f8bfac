"""Numbers that look random, and depend only on an element's index in the full tensor.

They come from integer arithmetic, so every device and release gives the same, and no generator's state is touched.
"""

from collections.abc import Sequence

import torch

_LOW_32_BITS = 2**32 - 1
# Below 2**31, so that no product overflows.
_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97, 0x45D9F3B)


def flat_indices(
    full_shape: Sequence[int], offsets: Sequence[int], shape: Sequence[int], device: torch.device
) -> torch.Tensor:
    """Where the elements of a box come in the flattened full tensor."""
    indices = torch.zeros((), dtype=torch.int64, device=device)
    for full_size, offset, size in zip(full_shape, offsets, shape):
        indices = indices.unsqueeze(-1) * full_size + torch.arange(offset, offset + size, device=device)
    return indices


def uniform(indices: torch.Tensor, seed: int) -> torch.Tensor:
    """Between -1 and 1, in float32, which holds them exactly. `seed` has 32 bits."""
    state = (indices + (indices >> 32) * _MULTIPLIERS[0]) & _LOW_32_BITS
    for multiplier in _MULTIPLIERS:
        state ^= state >> 15
        state *= multiplier
        state += seed
        state &= _LOW_32_BITS
    return ((state >> 9) * 2 + (1 - 2**23)).float() * 2.0**-23
