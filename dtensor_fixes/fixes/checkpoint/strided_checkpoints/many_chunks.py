"""Keeps saving and loading linear in the number of chunks. Torch expects about one chunk per rank and tensor.

It compares all pairs of chunks, or sweeps along the longest dimension, which need not be the interleaved one. And it
reads a stored chunk from the file again for each part that is wanted of it.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem, SavePlan

from dtensor_fixes.sharding.box_search import overlap_candidates
from dtensor_fixes.sharding.strided_boxes import box_view


def join_touching_chunks(chunks: list[ChunkStorageMetadata], global_plan: list[SavePlan], value: Any) -> None:
    if len(chunks) > len(global_plan) > 1:
        # Joining chunks that touch changes neither their bounds, nor their volume, nor whether any overlap.
        for dim in range(len(value.size)):
            chunks = _joined_along(chunks, dim)


def sweep_across_chunks(chunks: list[ChunkStorageMetadata], global_plan: list[SavePlan], sweep_dim: int) -> None:
    if len(chunks) > len(global_plan):
        sweep_dim = _most_finely_cut_dim(chunks)


def sweep_across_local_chunks(local_chunks: list[ChunkStorageMetadata], sweep_dim: int) -> None:
    if len(local_chunks) > 1:
        sweep_dim = _most_finely_cut_dim(local_chunks)


def _most_finely_cut_dim(chunks: list[ChunkStorageMetadata]) -> int:
    """An interleaved dimension need not be the longest, and a sweep along any other compares all pairs of chunks."""
    return max(range(len(chunks[0].offsets)), key=lambda dim: len({chunk.offsets[dim] for chunk in chunks}))


def matching_slab_by_slab(original: Callable[..., list[ReadItem]]) -> Callable[..., list[ReadItem]]:
    @functools.wraps(original)
    def create_read_items_for_chunk_list(
        fqn: str, checkpoint_md: TensorStorageMetadata, local_chunks: list[ChunkStorageMetadata]
    ) -> list[ReadItem]:
        if len(local_chunks) < 2:
            return original(fqn, checkpoint_md, local_chunks)
        saved_chunks, items = checkpoint_md.chunks, []
        wanted, held = ([(chunk.offsets, chunk.sizes) for chunk in chunks] for chunks in (local_chunks, saved_chunks))
        for local, saved in overlap_candidates(wanted, held):
            nearby = dataclasses.replace(checkpoint_md, chunks=[saved_chunks[position] for position in saved])
            for item in original(fqn, nearby, [local_chunks[position] for position in local]):
                dest_index, storage_index = _renumbered(item.dest_index, local), _renumbered(item.storage_index, saved)
                items.append(dataclasses.replace(item, dest_index=dest_index, storage_index=storage_index))
        return items

    return create_read_items_for_chunk_list


def reading_each_chunk_once(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def read_data(self: Any, plan: LoadPlan, planner: LoadPlanner) -> Any:
        reads_of: dict[MetadataIndex, list[ReadItem]] = defaultdict(list)
        for item in plan.items:
            if item.type == LoadItemType.TENSOR:
                reads_of[item.storage_index].append(item)
        shared = {index: reads for index, reads in reads_of.items() if len(reads) > 1}
        if not shared:
            return original(self, plan, planner)
        items = [item for item in plan.items if item.storage_index not in shared]
        items += map(_covering_read, shared.values())
        return original(self, dataclasses.replace(plan, items=items), _SharedReadPlanner(planner, shared))

    return read_data


class _SharedReadPlanner:
    """Takes one read that covers several, and hands the planner each of them in turn."""

    def __init__(self, planner: LoadPlanner, shared: dict[MetadataIndex, list[ReadItem]]) -> None:
        self._planner, self._shared = planner, shared
        self._first_targets: dict[MetadataIndex, torch.Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._planner, name)

    def resolve_tensor(self, read_item: ReadItem) -> torch.Tensor:
        if read_item.storage_index not in self._shared:
            return self._planner.resolve_tensor(read_item)
        # Only a target tells the dtype. It is kept, since a planner may expect one call for each item.
        first = self._planner.resolve_tensor(self._shared[read_item.storage_index][0])
        self._first_targets[read_item.storage_index] = first
        return torch.empty(read_item.lengths, dtype=first.dtype, device="cpu")

    def commit_tensor(self, read_item: ReadItem, tensor: torch.Tensor) -> None:
        if read_item.storage_index not in self._shared:
            self._planner.commit_tensor(read_item, tensor)
            return
        first = self._first_targets.pop(read_item.storage_index)
        for position, part in enumerate(self._shared[read_item.storage_index]):
            target = (self._planner.resolve_tensor(part) if position else first).detach()
            if target.shape != part.lengths:
                raise ValueError(f"Cannot read {part.lengths} of '{part.storage_index.fqn}' into {target.shape}.")
            offsets = [own - start for own, start in zip(part.storage_offsets, read_item.storage_offsets)]
            self._planner.commit_tensor(part, target.copy_(box_view(tensor, offsets, part.lengths)))


def _covering_read(reads: list[ReadItem]) -> ReadItem:
    dims = range(len(reads[0].lengths))
    starts = [min(read.storage_offsets[dim] for read in reads) for dim in dims]
    stops = [max(read.storage_offsets[dim] + read.lengths[dim] for read in reads) for dim in dims]
    lengths = [stop - start for start, stop in zip(starts, stops)]
    return dataclasses.replace(reads[0], storage_offsets=torch.Size(starts), lengths=torch.Size(lengths))


def _renumbered(index: MetadataIndex, positions: list[int]) -> MetadataIndex:
    return index if index.index is None else MetadataIndex(index.fqn, index.offset, positions[index.index])


def _joined_along(chunks: list[ChunkStorageMetadata], dim: int) -> list[ChunkStorageMetadata]:
    def cross_section(chunk: ChunkStorageMetadata) -> tuple[int, ...]:
        return (*chunk.offsets[:dim], *chunk.offsets[dim + 1 :], *chunk.sizes[:dim], *chunk.sizes[dim + 1 :])

    joined: list[ChunkStorageMetadata] = []
    for chunk in sorted(chunks, key=lambda chunk: (cross_section(chunk), chunk.offsets[dim], chunk.sizes[dim])):
        last = joined[-1] if joined else None
        touches = last is not None and last.offsets[dim] + last.sizes[dim] == chunk.offsets[dim]
        if last is not None and touches and cross_section(last) == cross_section(chunk):
            sizes = list(last.sizes)
            sizes[dim] += chunk.sizes[dim]
            joined[-1] = ChunkStorageMetadata(last.offsets, torch.Size(sizes))
        else:
            joined.append(chunk)
    return joined
