import threading
import weakref
from collections.abc import Hashable
from typing import Any

import torch
import torch.distributed as dist

# The attributes of each slice, by the id of the mesh: equal meshes need not have the same process groups.
_slices: dict[int, dict[Hashable, dict[str, Any]]] = {}


def copy_earlier_slice(self: Any, mesh_dim_names: Any) -> Any:  # type: ignore[return]
    if not torch.compiler.is_compiling() and (earlier := _copy_of_slice(self, mesh_dim_names)) is not None:
        return earlier


def remember_slice(self: Any, mesh_dim_names: Any, submesh: Any) -> None:
    if not torch.compiler.is_compiling():
        _remember_slice(self, mesh_dim_names, submesh)


def _key_of_slice(mesh: Any, names: Any) -> Hashable | None:
    """All that the slice depends on and that can change. None where a tracer or a simulation of ranks is at work."""
    if torch._C._len_torch_dispatch_stack() or not dist.is_initialized() or not hasattr(mesh, "_dim_group_names"):
        return None
    if not all(name in mesh._mesh_dim_names for name in names):
        return None  # Slicing a flattened dimension warns, and goes by the groups of another mesh.
    return tuple(names), mesh._mesh_dim_names, tuple(mesh._dim_group_names), dist.get_rank(), threading.get_ident()


def _remember_slice(mesh: Any, names: Any, submesh: Any) -> None:
    if (key := _key_of_slice(mesh, names)) is None or type(submesh) is not type(mesh):
        return
    if id(mesh) not in _slices:
        _slices[id(mesh)] = {}
        weakref.finalize(mesh, _slices.pop, id(mesh), None)
    # Without its root, which would then live for ever.
    _slices[id(mesh)][key] = {**_unshared(vars(submesh)), "_root_mesh": None}


def _copy_of_slice(mesh: Any, names: Any) -> Any:
    attributes = _slices.get(id(mesh), {}).get(_key_of_slice(mesh, names))
    if attributes is None:
        return None
    submesh = object.__new__(type(mesh))
    vars(submesh).update(_unshared(attributes), _root_mesh=mesh._get_root_mesh())
    return submesh


def _unshared(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, dict | list) else value for name, value in attributes.items()}
