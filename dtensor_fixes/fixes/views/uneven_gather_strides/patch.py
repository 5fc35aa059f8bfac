from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

from dtensor_fixes.patching.effects import note_effect


def close_the_gaps(self: Any, result: torch.Tensor, logical_dim_size: int, num_chunks: int) -> None:
    # Cutting off the padding leaves gaps, which the DTensor's strides do not have.
    if self.dim != 0 and guard_or_true(logical_dim_size % num_chunks != 0):
        note_effect("uneven-gather-strides", "redistribute", "precaution: an uneven gather is made contiguous")
        result = result.contiguous()
