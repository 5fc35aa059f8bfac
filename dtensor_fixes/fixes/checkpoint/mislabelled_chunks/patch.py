"""Seven rows on dp 3 x tp 2, as stock saves them:

    (dp, tp)   (0,0)  (1,0)  (0,1)  (1,1)  (2,0)  (2,1)
    label      0, 1   2, 3   4      5      6      none
    data       0, 1   2, 3   4      5      none   6

Such a save succeeds only if some data-parallel ranks hold rows of the last TP shard alone. In the order of their labels
the chunks then still have the rows in order. But chunks that are labelled empty pass for copies of one another, and
only one of them is written.
"""

import functools
import io
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

from dtensor_fixes.patching.effects import note_effect


def relabelling_chunks(original: Callable[..., Metadata]) -> Callable[..., Metadata]:
    @functools.wraps(original)
    def read_metadata(self: Any, *args: Any, **kwargs: Any) -> Metadata:
        metadata = original(self, *args, **kwargs)
        self._incomplete_tensors = {}
        for fqn, entry in metadata.state_dict_metadata.items():
            for dim in _ragged_dims(entry) if isinstance(entry, TensorStorageMetadata) else ():
                for chunks in _lines_along(entry.chunks, dim):
                    _relabel_if_wrong(self, metadata, fqn, chunks, dim)
        return metadata

    return read_metadata


def refusing_incomplete_tensors(original: Callable[..., LoadPlan]) -> Callable[..., LoadPlan]:
    """Only when one is wanted: the rest of the checkpoint is sound."""

    @functools.wraps(original)
    def prepare_local_plan(self: Any, plan: LoadPlan) -> LoadPlan:
        incomplete = getattr(self, "_incomplete_tensors", {})
        for item in plan.items if incomplete else ():
            if item.storage_index.fqn in incomplete:
                raise ValueError(incomplete[item.storage_index.fqn])
        return original(self, plan)

    return prepare_local_plan


def _ragged_dims(entry: TensorStorageMetadata) -> Iterator[int]:
    """The dimensions along which several chunks are short. A plain `Shard` leaves one at most."""
    for dim in range(len(entry.size)):
        lengths = [chunk.sizes[dim] for chunk in entry.chunks]
        if lengths and len(lengths) - lengths.count(max(lengths)) - lengths.count(0) > 2:
            yield dim


def _lines_along(chunks: list[ChunkStorageMetadata], dim: int) -> list[list[ChunkStorageMetadata]]:
    """The chunks that differ only along `dim`, in order."""
    lines = defaultdict(list)
    for chunk in sorted(chunks, key=lambda chunk: chunk.offsets[dim]):
        lines[_with_entry(chunk.offsets, dim, 0), _with_entry(chunk.sizes, dim, 0)].append(chunk)
    return list(lines.values())


def _relabel_if_wrong(reader: Any, metadata: Metadata, fqn: str, chunks: list[ChunkStorageMetadata], dim: int) -> None:
    filled = [chunk for chunk in chunks if chunk.sizes[dim]]
    # A rank is left empty only by chunks no longer than their number, and the last TP shard has three shorter ones.
    if len(filled) < 4 or not filled[-3].sizes[dim] < filled[0].sizes[dim] <= len(filled):
        return
    if _stored_shape(reader, metadata, fqn, filled[-1]) in (None, tuple(filled[-1].sizes)):
        return
    note_effect(
        "mislabelled-chunks", "checkpoint", f"the chunks of '{fqn}' are read by their stored sizes, not their labels"
    )
    shapes = [_stored_shape(reader, metadata, fqn, chunk) for chunk in chunks]
    entry = metadata.state_dict_metadata[fqn]
    stored = sum(shape[dim] for shape in shapes if shape is not None)
    if stored != entry.size[dim]:
        reader._incomplete_tensors[fqn] = (
            f"The checkpoint has only {stored} of the {entry.size[dim]} indices of '{fqn}' along dimension {dim}. "
            "Torch drops some when it saves certain FSDP + TP parameters whose size does not divide evenly. They "
            "cannot be recovered; take this key out of the state dict to load the rest."
        )
        return

    locations = [metadata.storage_data.pop(MetadataIndex(fqn, chunk.offsets)) for chunk in chunks]
    relabelled = set(map(id, chunks))
    entry.chunks = [chunk for chunk in entry.chunks if id(chunk) not in relabelled]
    parts = [(shape, location) for shape, location in zip(shapes, locations) if shape is not None and shape[dim]]
    # The chunk that was labelled empty comes last, unless it is the longer one: only the very last can be short.
    parts[-2:] = sorted(parts[-2:], key=lambda part: -part[0][dim])
    start = 0
    for shape, location in parts:
        offsets = _with_entry(chunks[0].offsets, dim, start)
        metadata.storage_data[MetadataIndex(fqn, offsets)] = location
        entry.chunks.append(ChunkStorageMetadata(offsets, shape))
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
