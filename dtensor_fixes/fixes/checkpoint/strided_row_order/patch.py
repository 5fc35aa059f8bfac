import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import Integer, divides
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.coordinates import Coordinate, rank_on
from dtensor_fixes.sharding.strided_layout import has_strided_shard, mesh_cuts, split_factor_of


def with_mesh_dims_in_cut_order(original: Callable[..., Any]) -> Callable[..., Any]:
    """The computation goes from left to right, so it needs the mesh dimensions in the order in which they cut."""

    @functools.wraps(original)
    def _compute_local_shape_and_global_offset(
        global_shape: Sequence[Integer],
        mesh_shape: Sequence[int],
        my_coordinate: Coordinate | None,
        placements: Sequence[Placement],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if my_coordinate is not None and has_strided_shard(placements):
            # Asking whether a symbolic size divides would guard.
            if all(isinstance(n, int) for n in global_shape) and _order_matters(global_shape, mesh_shape, placements):
                note_effect(
                    "strided-row-order", "shard offsets", f"{placements}: rows are counted as fully_shard cuts them"
                )
            by_dim = mesh_cuts(placements, mesh_shape, len(global_shape))
            cuts = [cut for dim_cuts in by_dim.values() for cut in dim_cuts]
            mesh_shape = [mesh_shape[cut.mesh_dim] for cut in cuts]
            my_coordinate = [rank_on(my_coordinate, cut.mesh_dim) for cut in cuts]
            placements = [cut.placement for cut in cuts]
        return original(global_shape, mesh_shape, my_coordinate, placements, *args, **kwargs)

    return _compute_local_shape_and_global_offset


def with_chunks_in_cut_order(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _compute_local_shape_and_chunks(
        global_shape: Sequence[Integer],
        mesh_shape: Sequence[int],
        my_coordinate: Sequence[Integer | None],
        placements: Sequence[Placement],
    ) -> Any:
        promised = 0
        if _order_matters(global_shape, mesh_shape, placements):
            note_effect(
                "strided-row-order", "shard offsets", f"{placements}: rows are counted as fully_shard cuts them"
            )
            # Callers expect as many chunks as the split factors multiply to, so empty ones fill up.
            promised = math.prod(map(split_factor_of, placements))
            by_dim = mesh_cuts(placements, mesh_shape, len(global_shape))
            cuts = [cut for dim_cuts in by_dim.values() for cut in dim_cuts]
            mesh_shape = [mesh_shape[cut.mesh_dim] for cut in cuts]
            my_coordinate = [my_coordinate[cut.mesh_dim] for cut in cuts]
            placements = [cut.placement for cut in cuts]
        local_shape, global_offsets, local_offsets, sizes = original(
            global_shape, mesh_shape, my_coordinate, placements
        )
        missing = max(promised - len(sizes), 0)
        return (
            local_shape,
            global_offsets + (tuple(global_shape),) * missing,
            local_offsets + (local_shape,) * missing,
            sizes + ((0,) * len(global_shape),) * missing,
        )

    return _compute_local_shape_and_chunks


def _order_matters(shape: Sequence[Integer], mesh_shape: Sequence[int], placements: Sequence[Placement]) -> bool:
    for dim, cuts in mesh_cuts(placements, mesh_shape, len(shape)).items():
        mesh_dims = [cut.mesh_dim for cut in cuts]
        is_reordered = mesh_dims != sorted(mesh_dims)
        if is_reordered and dim < len(shape) and not divides(math.prod(mesh_shape[n] for n in mesh_dims), shape[dim]):
            return True
    return False
