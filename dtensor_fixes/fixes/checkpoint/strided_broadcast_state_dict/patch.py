import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_boxes import ShardBox, box_view, interleaved_boxes


def copying_every_box(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def _distribute_tensors(local_state_dict: dict[str, Any], keys: list[str], *args: Any, **kwargs: Any) -> None:
        for key in keys:
            # An entry that waits for its shard is a pair; one that is a tensor again is skipped below.
            entry: Any = local_state_dict.get(key)
            is_waiting = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], DTensor)
            if is_waiting and (boxes := interleaved_boxes(entry[0])):
                note_effect(
                    "strided-broadcast-state-dict",
                    "set_model_state_dict",
                    f"'{key}' with {entry[0].placements} is filled box by box",
                )
                local_state_dict[key] = _filled_from(entry[0], entry[1], boxes.values())
        original(local_state_dict, keys, *args, **kwargs)

    return _distribute_tensors


def _filled_from(target: DTensor, full: torch.Tensor, boxes: Iterable[ShardBox]) -> DTensor:
    if full.shape != target.shape:
        raise ValueError(f"Cannot load a tensor of shape {tuple(full.shape)} into one of shape {tuple(target.shape)}.")
    if target.is_meta:
        local = full.new_empty(target.to_local().shape)
        target = DTensor.from_local(
            local, target.device_mesh, target.placements, shape=target.shape, stride=target.stride()
        )
    with torch.no_grad():
        local = target.to_local()
        for box in boxes:
            box_view(local, box.local_offsets, box.sizes).copy_(box_view(full, box.global_offsets, box.sizes))
    return target
