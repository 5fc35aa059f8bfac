"""Each wrapper leaves a description alone that already has several chunks, as one from a mended torch would."""

import dataclasses
import functools
import queue
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import WriteItem
from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_boxes import ShardBox, box_view, interleaved_boxes


def one_write_item_per_box(original: Callable[..., list[WriteItem]]) -> Callable[..., list[WriteItem]]:
    @functools.wraps(original)
    def __create_write_items__(self: DTensor, fqn: str, object: Any) -> list[WriteItem]:
        items = original(self, fqn, object)
        if len(items) == 1 and (boxes := _checkpoint_boxes(self)):
            note_effect(
                "strided-checkpoints",
                "checkpoint save",
                f"'{fqn}' with {self.placements} is written as {len(boxes)} chunks",
            )
            return [_write_item_for_box(items[0], box) for box in boxes.values()]
        return items

    return __create_write_items__


def one_chunk_per_box(original: Callable[..., list[ChunkStorageMetadata]]) -> Callable[..., list[ChunkStorageMetadata]]:
    @functools.wraps(original)
    def __create_chunk_list__(self: DTensor) -> list[ChunkStorageMetadata]:
        chunks = original(self)  # also refuses Partial placements
        if len(chunks) == 1 and (boxes := _checkpoint_boxes(self)):
            note_effect(
                "strided-checkpoints", "checkpoint load", f"a shard of {self.placements} is read as {len(boxes)} chunks"
            )
            return [ChunkStorageMetadata(box.global_offsets, box.sizes) for box in boxes.values()]
        return chunks

    return __create_chunk_list__


def narrowed_to_box(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(original)
    def __get_tensor_shard__(self: DTensor, index: MetadataIndex) -> torch.Tensor:
        local = original(self, index)
        is_whole = local.shape == self._local_tensor.shape
        if index.offset is None or not is_whole or not (boxes := _checkpoint_boxes(self)):
            return local
        if (box := boxes.get(index.offset)) is None:
            raise ValueError(f"This rank holds no chunk of '{index.fqn}' that starts at {tuple(index.offset)}.")
        return box_view(local, box.local_offsets, box.sizes)

    return __get_tensor_shard__


def refusing_lost_safetensors_chunks(original: Callable[..., Any]) -> Callable[..., Any]:
    """A safetensors file holds one tensor per name, so a second chunk would silently replace the first."""

    @functools.wraps(original)
    def _write_data(self: Any, planner: Any, file_queue: queue.Queue) -> Any:
        if self.serialization_format == SerializationFormat.SAFETENSORS:
            for _, _, items in file_queue.queue:
                for fqn, chunks in Counter(item.index.fqn for item in items).items():
                    if chunks > 1:
                        raise ValueError(
                            f"This rank holds {chunks} separate chunks of '{fqn}', but a safetensors file has room "
                            "for one. Redistribute it to Shard or Replicate first, or save in torch's own format."
                        )
        return original(self, planner, file_queue)

    return _write_data


def _checkpoint_boxes(tensor: DTensor) -> dict[torch.Size, ShardBox]:
    # A local tensor with checkpoint hooks of its own, such as LocalShardsWrapper, describes its chunks itself.
    return {} if hasattr(tensor._local_tensor, "__create_chunk_list__") else interleaved_boxes(tensor)


def _write_item_for_box(whole: WriteItem, box: ShardBox) -> WriteItem:
    assert whole.tensor_data is not None, "a DTensor's write item describes a tensor"
    data = dataclasses.replace(whole.tensor_data, chunk=ChunkStorageMetadata(box.global_offsets, box.sizes))
    return dataclasses.replace(whole, index=MetadataIndex(whole.index.fqn, box.global_offsets), tensor_data=data)
