import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import Integer
from dtensor_fixes.sharding.coordinates import Coordinate, rank_on
from dtensor_fixes.sharding.strided_layout import has_strided_shard, mesh_cuts


def with_mesh_dims_in_cut_order(original: Callable[..., Any]) -> Callable[..., Any]:
    """Show the left-to-right computation a mesh whose dimensions stand in the order in which they cut."""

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
            by_dim = mesh_cuts(placements, mesh_shape, len(global_shape))
            cuts = [cut for dim_cuts in by_dim.values() for cut in dim_cuts]
            mesh_shape = [mesh_shape[cut.mesh_dim] for cut in cuts]
            my_coordinate = [rank_on(my_coordinate, cut.mesh_dim) for cut in cuts]
            placements = [cut.placement for cut in cuts]
        return original(global_shape, mesh_shape, my_coordinate, placements, *args, **kwargs)

    return _compute_local_shape_and_global_offset
