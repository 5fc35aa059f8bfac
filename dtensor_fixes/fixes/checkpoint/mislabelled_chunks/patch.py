"""Seven rows on dp 3 x tp 2, as stock saves them:

    (dp, tp)   (0,0)  (1,0)  (0,1)  (1,1)  (2,0)  (2,1)
    label      0, 1   2, 3   4      5      6      none
    data       0, 1   2, 3   4      5      none   6

Such a save succeeds only if some data-parallel ranks hold rows of the last TP shard alone. In the order of their labels
the chunks then still have the rows in order. But chunks that are labelled empty pass for copies of one another, and
only one of them is written.
"""

import io
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

from dtensor_fixes.patching.effects import note_effect


class _StoredChunk(NamedTuple):
    shape: torch.Size  # of the data, whatever the label says
    location: Any  # its value in `Metadata.storage_data`


def relabel_chunks(self: Any, metadata: Metadata) -> None:
    self._incomplete_tensors = {}
    for fqn, entry in metadata.state_dict_metadata.items():
        if isinstance(entry, TensorStorageMetadata):
            _repair_tensor(self, metadata, fqn)


def refuse_incomplete_tensors(self: Any, plan: LoadPlan) -> None:
    # Only when one is wanted, since the rest of the checkpoint is sound. A subclass may read the metadata itself.
    incomplete_tensors = getattr(self, "_incomplete_tensors", {})
    for item in plan.items:
        if item.storage_index.fqn in incomplete_tensors:
            raise ValueError(incomplete_tensors[item.storage_index.fqn])


def _repair_tensor(reader: Any, metadata: Metadata, fqn: str) -> None:
    """The cheap tests come first, so that a sound checkpoint is rarely opened here."""
    entry = metadata.state_dict_metadata[fqn]
    for dim in range(len(entry.size)):
        if not _has_several_short_chunks(entry.chunks, dim):
            continue
        for line in _lines_along(entry.chunks, dim):
            if _is_mislabelled(reader, metadata, fqn, line, dim):
                note_effect(
                    "mislabelled-chunks",
                    "checkpoint",
                    f"the chunks of '{fqn}' are read by their stored sizes, not their labels",
                )
                _relabel_line(reader, metadata, fqn, line, dim)


def _has_several_short_chunks(chunks: list[ChunkStorageMetadata], dim: int) -> bool:
    """A plain `Shard` leaves one at most, and the last TP shard of a mislabelled tensor three or more."""
    lengths = [chunk.sizes[dim] for chunk in chunks]
    longest = max(lengths, default=0)
    return sum(0 < length < longest for length in lengths) >= 3


def _lines_along(chunks: list[ChunkStorageMetadata], dim: int) -> list[list[ChunkStorageMetadata]]:
    """The chunks that differ only along `dim`, in order."""
    lines = defaultdict(list)
    for chunk in sorted(chunks, key=lambda chunk: chunk.offsets[dim]):
        cross_section = _with_entry(chunk.offsets, dim, 0), _with_entry(chunk.sizes, dim, 0)
        lines[cross_section].append(chunk)
    return list(lines.values())


def _is_mislabelled(reader: Any, metadata: Metadata, fqn: str, line: list[ChunkStorageMetadata], dim: int) -> bool:
    filled = [chunk for chunk in line if chunk.sizes[dim] > 0]
    if len(filled) < 4:
        return False
    # The last TP shard has at least three chunks that are shorter than the first: 2, 2, 1, 1, 1 for seven rows.
    first_length = filled[0].sizes[dim]
    if filled[-3].sizes[dim] >= first_length:
        return False
    # torch.chunk leaves a rank empty only if the chunks are no longer than their number.
    if first_length > len(filled):
        return False
    last = filled[-1]
    shape = _stored_shape(reader, metadata, fqn, last)
    return shape is not None and shape != last.sizes


def _relabel_line(reader: Any, metadata: Metadata, fqn: str, line: list[ChunkStorageMetadata], dim: int) -> None:
    entry = metadata.state_dict_metadata[fqn]
    stored = []
    for chunk in line:
        shape = _stored_shape(reader, metadata, fqn, chunk)
        if shape is not None and shape[dim] > 0:
            stored.append(_StoredChunk(shape, metadata.storage_data[MetadataIndex(fqn, chunk.offsets)]))

    stored_length = sum(chunk.shape[dim] for chunk in stored)
    if stored_length != entry.size[dim]:
        reader._incomplete_tensors[fqn] = (
            f"mislabelled-chunks: the checkpoint has only {stored_length} of the {entry.size[dim]} indices of '{fqn}' "
            f"along dimension {dim}. Torch drops some when it saves certain FSDP + TP parameters whose size does not "
            "divide evenly. They cannot be recovered; take this key out of the state dict to load the rest."
        )
        return

    # The chunk that was labelled empty sorts last. Only the very last rows can be short, so a longer one goes before.
    if len(stored) > 1 and stored[-1].shape[dim] > stored[-2].shape[dim]:
        stored[-2], stored[-1] = stored[-1], stored[-2]

    entry.chunks = [chunk for chunk in entry.chunks if chunk not in line]
    for chunk in line:
        del metadata.storage_data[MetadataIndex(fqn, chunk.offsets)]
    start = 0
    for shape, location in stored:
        offsets = _with_entry(line[0].offsets, dim, start)
        entry.chunks.append(ChunkStorageMetadata(offsets, shape))
        metadata.storage_data[MetadataIndex(fqn, offsets)] = location
        start += shape[dim]


def _stored_shape(reader: Any, metadata: Metadata, fqn: str, chunk: ChunkStorageMetadata) -> torch.Size | None:
    """None if the chunk is not in torch's own format, or its file is not on this machine."""
    index, origin = MetadataIndex(fqn, chunk.offsets), torch.Size([0] * len(chunk.offsets))
    location = metadata.storage_data[index]
    path = reader.fs.concat_path(reader.path, location.relative_path)
    if not reader.fs.exists(path):
        return None
    item = ReadItem(LoadItemType.TENSOR, index, origin, index, origin, chunk.sizes)
    with reader.fs.create_stream(path, "rb") as file:
        transforms = location.transform_descriptors or ()
        stream = reader.transforms.transform_load_stream(item, transforms, reader._slice_file(file, location))
        data = io.BytesIO(stream.read(-1))
    if not zipfile.is_zipfile(data):
        return None
    data.seek(0)
    return torch.load(data, map_location="cpu", weights_only=True).shape


def _with_entry(values: Sequence[int], dim: int, value: int) -> torch.Size:
    return torch.Size([*values[:dim], value, *values[dim + 1 :]])
