from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.geometry import Cut, Integer, depends_on_data, shard_runs, shard_size, size_and_first_index
from dtensor_fixes.offset_mode import OffsetMode
from dtensor_fixes.patching.effects import note_effect


@maybe_run_for_local_tensor
def local_shard_size_and_offset(
    self: _StridedShard,
    curr_local_size: Integer,
    num_chunks: int,
    rank: Integer,
    offset_mode: int = OffsetMode.FIRST,
) -> tuple[Integer, Any]:
    """The size of `rank`'s shard of `curr_local_size` indices, and the offsets that `offset_mode` asks for."""
    if OffsetMode(offset_mode) is OffsetMode.ALL and depends_on_data(curr_local_size):
        # From 2.13 torch answers with an empty list here, and its `_to_replicate_tensor` relies on getting the size.
        return _size_and_offsets(self, curr_local_size, num_chunks, rank, OffsetMode.NONE)[0], []
    return _size_and_offsets(self, curr_local_size, num_chunks, rank, OffsetMode(offset_mode))


@maybe_run_for_local_tensor
def local_shard_size_and_offset_with_flag(
    self: _StridedShard,
    curr_local_size: Integer,
    num_chunks: int,
    rank: Integer,
    offset_mode: int | None = None,
    *,
    return_first_offset: bool | None = None,
) -> tuple[Integer, Any]:
    """As above, for releases whose fourth parameter is `return_first_offset`, by keyword or as a bool by position."""
    if offset_mode is not None and return_first_offset is not None:
        raise TypeError("Pass offset_mode or return_first_offset, not both.")
    if isinstance(offset_mode, bool):  # True == OffsetMode.ALL, the opposite of what the flag means
        offset_mode, return_first_offset = None, offset_mode
    if offset_mode is None:
        offset_mode = OffsetMode.FIRST if return_first_offset is None or return_first_offset else OffsetMode.ALL
    return _size_and_offsets(self, curr_local_size, num_chunks, rank, OffsetMode(offset_mode))


def skip_discarded_offsets(kwargs: dict[str, Any], skip_offset: bool) -> None:
    kwargs["offset_mode"] = OffsetMode.NONE if skip_offset else OffsetMode.ALL


def _size_and_offsets(
    placement: _StridedShard, size: Integer, num_chunks: int, rank: Integer, mode: OffsetMode
) -> tuple[Integer, Any]:
    if isinstance(rank, int) and not 0 <= rank < num_chunks:
        raise IndexError(f"Expected a rank from 0 to {num_chunks - 1}, got {rank}.")
    # Dynamo cannot trace detect_fake_mode.
    if not torch.compiler.is_dynamo_compiling() and detect_fake_mode() is not None:
        note_effect(
            "strided-offsets", "local_shard_size_and_offset", f"{placement!r}: computed without tensors or symbols"
        )
    cuts = [Cut(num_chunks, rank, placement.split_factor)]
    if mode is OffsetMode.NONE:
        return shard_size(size, cuts), None
    if mode is OffsetMode.FIRST:
        return size_and_first_index(size, cuts, if_empty=-1)
    runs = shard_runs(_known_int(size), [Cut(*map(_known_int, cuts[0]))])
    offsets = [index for start, length in runs for index in range(start, start + length)]
    return len(offsets), offsets


def _known_int(value: Integer) -> int:
    known = value.node.maybe_as_int() if isinstance(value, torch.SymInt) else value
    if known is None:
        raise ValueError(
            "strided-offsets: cannot list every offset of a strided shard whose length depends on the symbolic value "
            f"{value}. Pass FIRST or NONE as the offset_mode, or make the dimension static."
        )
    return known
