import functools
from collections.abc import Callable

import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.patching.effects import note_effect


def padding_empty_shards(pad: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(pad)
    def pad_tensor(tensor: torch.Tensor, pad_dim: int, pad_size: int) -> torch.Tensor:
        if not any(is_known(size == 0) for size in tensor.shape[pad_dim:][1:]) or pad_size == 0:
            return pad(tensor, pad_dim, pad_size)
        note_effect("empty-padding", "a redistribution", "a shard with no elements is padded")
        shape = list(tensor.shape)
        shape[pad_dim] += pad_size
        return tensor.new_zeros(shape)

    return pad_tensor
