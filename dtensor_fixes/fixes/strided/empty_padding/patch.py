import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.patching.effects import note_effect


def pad_empty_shard(tensor: torch.Tensor, pad_dim: int, pad_size: int) -> torch.Tensor:  # type: ignore[return]
    # F.pad refuses a size of 0 in any dimension after pad_dim.
    if any(is_known(size == 0) for size in tensor.shape[pad_dim:][1:]):
        note_effect("empty-padding", "a redistribution", "a shard with no elements is padded")
        padded_shape = list(tensor.shape)
        padded_shape[pad_dim] += pad_size
        return tensor.new_zeros(padded_shape)
