from unittest import mock

from torch.distributed.device_mesh import DeviceMesh

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh


@isolated(fake=4, own_processes="it counts the calls of a method that all threads share")
def reproduce() -> None:
    if not hasattr(DeviceMesh, "_create_sub_mesh"):
        raise NotApplicable("this release keeps every slice in tables outside the mesh")
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    first = mesh["tp"]
    with mock.patch.object(mesh, "_create_sub_mesh", wraps=mesh._create_sub_mesh) as building:
        second = mesh["tp"]
    assert building.call_count == 0, "the same slice was built a second time"
    assert second is not first
    assert second == first
    assert second.get_group() is mesh.get_group("tp")
    assert second._get_root_mesh() is mesh

    # Each name has its own slice, whether it is built or copied.
    for name, ranks in 2 * [("dp", [0, 2]), ("tp", [0, 1])]:
        assert mesh[name].mesh.tolist() == ranks
        assert mesh[name].mesh_dim_names == (name,)
