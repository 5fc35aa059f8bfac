"""Where a rank stands on a mesh."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from torch.distributed.device_mesh import DeviceMesh

from dtensor_fixes.geometry import Integer

# Torch passes a coordinate as a list or, from 2.11, as a function of the mesh dimension.
Coordinate: TypeAlias = Sequence[int] | Callable[[int], Integer]


def coordinate_on(mesh: DeviceMesh, mesh_dim: int) -> Integer:
    # From 2.11 the coordinate can be symbolic, so that one compiled graph serves all ranks.
    if hasattr(mesh, "_sym_get_coordinate"):
        return mesh._sym_get_coordinate(mesh_dim)
    return mesh.get_coordinate()[mesh_dim]


def rank_on(coordinate: Coordinate, mesh_dim: int) -> Integer:
    return coordinate(mesh_dim) if callable(coordinate) else coordinate[mesh_dim]
