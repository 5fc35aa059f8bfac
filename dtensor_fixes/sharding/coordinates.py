"""Where a rank stands on a mesh."""

from torch.distributed.device_mesh import DeviceMesh

from dtensor_fixes.geometry import Integer


def coordinate_on(mesh: DeviceMesh, mesh_dim: int) -> Integer:
    # From 2.11 the coordinate can be symbolic, so that one compiled graph serves all ranks.
    if hasattr(mesh, "_sym_get_coordinate"):
        return mesh._sym_get_coordinate(mesh_dim)
    return mesh.get_coordinate()[mesh_dim]
