import functools
import warnings
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.misdescribed import is_misdescribed, note_existing_parameters, note_parameter

_MISDESCRIBED = (
    "fully_shard has cut an interleaved dimension of a weight of shape {shape} again, and the placements {placements} "
    "do not say which rows each rank now holds. Training works, but full_tensor() and full state dicts put rows "
    "out of place, and distributed checkpoints are refused. Pass a shard_placement_fn that picks another dimension."
)


def noting_misdescribed_layouts(original: Callable[..., None]) -> Callable[..., None]:
    note_existing_parameters.cache_clear()  # `original` may have run unwatched until now.

    @functools.wraps(original)
    def _init_sharded_param(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if note_parameter(self):
            warnings.warn(_describe_misdescribed(self.sharded_param), stacklevel=2)

    return _init_sharded_param


def refuse_misdescribed_layout(self: DTensor) -> None:
    if is_misdescribed(self):
        note_effect("fsdp-over-interleaved", "checkpoint", f"{self.placements} is refused")
        raise NotImplementedError(f"fsdp-over-interleaved: {_describe_misdescribed(self)}")


def _describe_misdescribed(tensor: DTensor) -> str:
    return _MISDESCRIBED.format(shape=tuple(tensor.shape), placements=tensor.placements)
