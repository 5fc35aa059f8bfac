from collections.abc import Sequence

from torch._guards import detect_fake_mode
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.geometry import Cut, Integer, shard_size, size_and_first_index
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.coordinates import Coordinate, rank_on
from dtensor_fixes.sharding.strided_layout import split_factor_of


def compute_shape_and_offset(
    global_shape: Sequence[Integer],
    mesh_shape: Sequence[int],
    my_coordinate: Coordinate | None,
    placements: Sequence[Placement],
    skip_offset: bool = False,
) -> tuple[tuple[Integer, ...], tuple[Integer, ...]]:
    """The shape of the shard at `my_coordinate` and the global index of its first element.

    The offset along a dimension of which the shard holds nothing is that dimension's global size. With `skip_offset`
    the offsets are an empty tuple. A rank outside the mesh, whose coordinate is None, gets `((0,), ())`.
    """
    if my_coordinate is None:
        return (0,), ()
    cuts: list[list[Cut]] = [[] for _ in global_shape]
    for mesh_dim, placement in enumerate(placements):
        if isinstance(placement, (Shard, _StridedShard)):
            if placement.dim >= len(cuts):
                raise AssertionError(f"Sharding dim {placement.dim} greater than tensor ndim {len(cuts)}")
            cuts[placement.dim].append(
                Cut(mesh_shape[mesh_dim], rank_on(my_coordinate, mesh_dim), split_factor_of(placement))
            )

    if not skip_offset and any(cuts) and detect_fake_mode() is not None:
        note_effect(
            "shard-offset-arithmetic",
            "compute_local_shape_and_global_offset",
            f"{placements}: computed without tensors",
        )
    shape, offset = list(global_shape), [0] * len(cuts)
    for dim, dim_cuts in enumerate(cuts):
        if dim_cuts:
            shape[dim], offset[dim] = _extent_of_shard(shape[dim], dim_cuts, skip_offset)
    return tuple(shape), () if skip_offset else tuple(offset)


@maybe_run_for_local_tensor
def _extent_of_shard(size: Integer, cuts: list[Cut], skip_offset: bool) -> tuple[Integer, Integer]:
    return (shard_size(size, cuts), 0) if skip_offset else size_and_first_index(size, cuts, if_empty=size)
