from collections.abc import Callable, Iterable

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_boxes import ShardBox, box_view, interleaved_boxes


def copy_every_box(original: Callable[[], None], key: str, local_state: DTensor, full_tensor: torch.Tensor) -> None:
    # An interleaved shard holds several separate runs of rows, which no slice describes.
    if boxes := interleaved_boxes(local_state):
        note_effect(
            "strided-broadcast-state-dict",
            "set_model_state_dict",
            f"'{key}' with {local_state.placements} is filled box by box",
        )
        ret = _filled_from(local_state, full_tensor, boxes.values())
    else:
        original()


def _filled_from(target: DTensor, full: torch.Tensor, boxes: Iterable[ShardBox]) -> DTensor:
    if full.shape != target.shape:
        raise ValueError(
            f"strided-broadcast-state-dict: cannot load a tensor of shape {tuple(full.shape)} into one of shape "
            f"{tuple(target.shape)}."
        )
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
