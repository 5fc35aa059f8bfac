import threading
import weakref
from collections.abc import Hashable
from typing import Any

import torch

# The attributes of each slice, by id(mesh): equal meshes may have different groups.
_slices: dict[int, dict[Hashable, dict[str, Any]]] = {}


def copy_earlier_slice(self: Any, mesh_dim_names: Any) -> Any:  # type: ignore[return]
    if not torch.compiler.is_compiling() and (earlier := _copy_of_slice(self, mesh_dim_names)) is not None:
        return earlier


def remember_slice(self: Any, mesh_dim_names: Any, submesh: Any) -> None:
    if not torch.compiler.is_compiling():
        _remember_slice(self, mesh_dim_names, submesh)


def _key_of_slice(mesh: Any, names: tuple[str, ...]) -> Hashable | None:
    """All that the slice depends on and that can change; None if it is not cached."""
    # A mode may be tracing, or simulating other ranks.
    if torch._C._len_torch_dispatch_stack():
        return None
    if not torch.distributed.is_initialized() or not hasattr(mesh, "_dim_group_names"):
        return None
    # Slicing a flattened dimension warns, and goes by the groups of another mesh.
    if not all(name in mesh._mesh_dim_names for name in names):
        return None
    caller = torch.distributed.get_rank(), threading.get_ident()
    return tuple(names), mesh._mesh_dim_names, tuple(mesh._dim_group_names), caller


def _remember_slice(mesh: Any, names: tuple[str, ...], submesh: Any) -> None:
    if (key := _key_of_slice(mesh, names)) is None or type(submesh) is not type(mesh):
        return
    if id(mesh) not in _slices:
        _slices[id(mesh)] = {}
        weakref.finalize(mesh, _slices.pop, id(mesh), None)
    # Without its root, which would then live for ever.
    _slices[id(mesh)][key] = {**_unshared(vars(submesh)), "_root_mesh": None}


def _copy_of_slice(mesh: Any, names: tuple[str, ...]) -> Any:
    attributes = _slices.get(id(mesh), {}).get(_key_of_slice(mesh, names))
    if attributes is None:
        return None
    submesh = object.__new__(type(mesh))
    vars(submesh).update(_unshared(attributes), _root_mesh=mesh._get_root_mesh())
    return submesh


def _unshared(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, dict | list) else value for name, value in attributes.items()}
