from collections.abc import Callable, Sequence
from typing import Any

from torch._guards import detect_fake_mode
from torch.compiler import is_dynamo_compiling
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import Cut, Integer, first_index, shard_size
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import split_factor_of


def empty_outside_mesh(my_coordinate: object) -> Any:
    if my_coordinate is None:
        return (0,), ()


def count_dim_from_front(shard_dim: int, global_shape: Sequence[Integer]) -> None:
    if -len(global_shape) <= shard_dim < 0:
        shard_dim += len(global_shape)


def add_cut(
    placement: Placement,
    mesh_shape: Sequence[int],
    mesh_dim: int,
    coordinate_lookup: Callable[[int], Integer],
    local_shape: list[Integer],
    shard_dim: int,
    previous_offsets: list[Cut] | None,
) -> None:
    # The offsets are never listed. The cuts that lead to them stand for them.
    cut = Cut(mesh_shape[mesh_dim], coordinate_lookup(mesh_dim), split_factor_of(placement))
    shard_size, shard_offsets = _size_after_cut(local_shape[shard_dim], cut), [*(previous_offsets or []), cut]


def add_cut_at_listed_coordinate(
    placement: Placement,
    mesh_shape: Sequence[int],
    mesh_dim: int,
    my_coordinate: Sequence[int],
    local_shape: list[Integer],
    shard_dim: int,
    previous_offsets: list[Cut] | None,
) -> None:
    # The offsets are never listed. The cuts that lead to them stand for them.
    cut = Cut(mesh_shape[mesh_dim], my_coordinate[mesh_dim], split_factor_of(placement))
    shard_size, shard_offsets = _size_after_cut(local_shape[shard_dim], cut), [*(previous_offsets or []), cut]


def first_offset_from_cuts(global_shape: Sequence[Integer], shard_dim: int, global_offsets: list[Cut]) -> Integer:
    return _first_offset(global_shape[shard_dim], global_offsets)


def note_fake_offsets(placements: Sequence[Placement], shard_dim_to_global_offsets: dict[int, list[Cut]]) -> None:
    # Dynamo cannot trace detect_fake_mode.
    if shard_dim_to_global_offsets and not is_dynamo_compiling() and detect_fake_mode() is not None:
        note_effect(
            "shard-offset-arithmetic",
            "compute_local_shape_and_global_offset",
            f"{placements}: computed without tensors",
        )


@maybe_run_for_local_tensor
def _size_after_cut(size: Integer, cut: Cut) -> Integer:
    return shard_size(size, [cut])


@maybe_run_for_local_tensor
def _first_offset(size: Integer, cuts: list[Cut]) -> Integer:
    """An empty shard starts at the end of the dimension."""
    return first_index(size, cuts, if_empty=size)
