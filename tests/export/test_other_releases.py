from torch.distributed.device_mesh import DeviceMesh

from dtensor_fixes.export.other_releases import for_installed_release

SOURCE = """\
def coordinate(mesh):
    # From 2.11 it can be symbolic.
    if hasattr(mesh, "_sym_get_coordinate"):
        return mesh._sym_get_coordinate(0)
    return mesh.get_coordinate()[0]


def dim(placement):
    # Only a shard has one.
    return placement.dim if hasattr(placement, "dim") else None  # as on 2.9
"""


def test_only_the_branch_for_this_release_is_left():
    call = "_sym_get_coordinate(0)" if hasattr(DeviceMesh, "_sym_get_coordinate") else "get_coordinate()[0]"
    coordinate, dim = for_installed_release(SOURCE).split("\n\n\n")
    assert coordinate == f"def coordinate(mesh):\n    return mesh.{call}"
    assert dim == SOURCE.split("\n\n\n")[1].replace("  # as on 2.9", "")
