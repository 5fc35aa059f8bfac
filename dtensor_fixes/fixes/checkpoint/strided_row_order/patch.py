from collections.abc import Iterable, Sequence
from typing import Any

from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import Integer
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import cuts_in_order, has_strided_shard, order_sensitive_cuts

# Placements, each with the number of its mesh dimension.
Numbered = Iterable[tuple[int, Placement]]


def in_cut_order(
    original: Numbered, global_shape: Sequence[Integer], mesh_shape: Sequence[int], placements: Sequence[Placement]
) -> Numbered:
    # The exception is FSDP + TP, whose split factors say that a later mesh dimension cuts first.
    return cuts_in_order(placements, mesh_shape, len(global_shape)) if has_strided_shard(placements) else original


def note_other_offsets(
    global_shape: Sequence[Integer], mesh_shape: Sequence[int], placements: Sequence[Placement]
) -> None:
    # Asking whether a symbolic size divides would guard.
    if all(isinstance(size, int) for size in global_shape) and order_sensitive_cuts(
        placements, mesh_shape, global_shape
    ):
        note_effect("strided-row-order", "shard offsets", f"{placements}: rows are counted as fully_shard cuts them")


def in_cut_order_if_uneven(
    original: Numbered, global_shape: Sequence[Integer], mesh_shape: Sequence[int], placements: Sequence[Placement]
) -> Numbered:
    # The exception is uneven FSDP + TP, whose split factors say that a later mesh dimension cuts first.
    return (
        cuts_in_order(placements, mesh_shape, len(global_shape))
        if order_sensitive_cuts(placements, mesh_shape, global_shape)
        else original
    )


def fill_up_with_empty_chunks(
    chunks: list[Any],
    num_chunks: int,
    runs_per_dim: list[list[tuple[Integer, Integer]]],
    global_shape: Sequence[Integer],
    mesh_shape: Sequence[int],
    placements: Sequence[Placement],
) -> None:
    if order_sensitive_cuts(placements, mesh_shape, global_shape):
        note_effect("strided-row-order", "shard offsets", f"{placements}: rows are counted as fully_shard cuts them")
        # Plain cuts leave fewer chunks than callers expect. The rest are empty, and start past the end.
        local_ends = [sum(length for _, length in runs) for runs in runs_per_dim]
        empty_chunk = tuple(((end, 0), local_end) for end, local_end in zip(global_shape, local_ends))
        chunks += [empty_chunk] * (num_chunks - len(chunks))
