import dataclasses
import queue
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import WriteItem
from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_boxes import ShardBox, box_view, interleaved_boxes


def one_write_item_per_box(
    self: DTensor, fqn: str, object: Any, _create_write_items_for_dtensor: Callable[..., WriteItem]
) -> Any:
    if boxes := interleaved_boxes(self):
        note_effect(
            "strided-checkpoints",
            "checkpoint save",
            f"'{fqn}' with {self.placements} is written as {len(boxes)} chunks",
        )
        whole = _create_write_items_for_dtensor(fqn, object)
        return [_write_item_for_box(whole, box) for box in boxes.values()]


def one_chunk_per_box(self: DTensor) -> Any:
    if boxes := interleaved_boxes(self):
        note_effect(
            "strided-checkpoints", "checkpoint load", f"a shard of {self.placements} is read as {len(boxes)} chunks"
        )
        return [ChunkStorageMetadata(box.global_offsets, box.sizes) for box in boxes.values()]


def narrow_to_box(self: DTensor, index: MetadataIndex) -> Any:
    if index.offset is not None and (boxes := interleaved_boxes(self)):
        if index.offset not in boxes:
            raise ValueError(
                f"strided-checkpoints: this rank holds no chunk of '{index.fqn}' that starts at {tuple(index.offset)}."
            )
        box = boxes[index.offset]
        return box_view(self.to_local(), box.local_offsets, box.sizes)


def refuse_lost_safetensors_chunks(self: Any, file_queue: queue.Queue) -> None:
    # A safetensors file holds one tensor per name, so a second chunk would silently replace the first.
    if self.serialization_format == SerializationFormat.SAFETENSORS:
        for _file_name, _storage_key, write_items in file_queue.queue:
            for fqn, chunks in Counter(item.index.fqn for item in write_items).items():
                if chunks > 1:
                    raise ValueError(
                        f"strided-checkpoints: this rank holds {chunks} separate chunks of '{fqn}', but a safetensors "
                        "file has room for one. Redistribute it to Shard or Replicate first, or save in torch's own "
                        "format."
                    )


def _write_item_for_box(whole: WriteItem, box: ShardBox) -> WriteItem:
    assert whole.tensor_data is not None, "a DTensor's write item describes a tensor"
    data = dataclasses.replace(whole.tensor_data, chunk=ChunkStorageMetadata(box.global_offsets, box.sizes))
    return dataclasses.replace(whole, index=MetadataIndex(whole.index.fqn, box.global_offsets), tensor_data=data)
