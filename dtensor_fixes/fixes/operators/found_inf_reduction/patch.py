import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import Partial, Replicate

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.meeting import ranks_along

MeshDims = tuple[DeviceMesh, tuple[int, ...]]

# Those of the optimizer that is being unscaled. All ranks have them, also one whose expert has got no gradient.
_parameters: contextvars.ContextVar[Sequence[torch.Tensor]] = contextvars.ContextVar("parameters", default=())


def noting_parameters(unscale: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(unscale)
    def _unscale_grads_(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        trained = [param for group in optimizer.param_groups for param in group["params"] if param.requires_grad]
        token = _parameters.set(trained)
        try:
            return unscale(self, optimizer, *args, **kwargs)
        finally:
            _parameters.reset(token)

    return _unscale_grads_


def found_inf_reduce_handler(op_call: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    grads, found_inf, inv_scale = args
    found_inf = _local_part(found_inf)
    op_call([_local_part(grad) for grad in grads], found_inf, _local_part(inv_scale))

    meta = TensorMeta(found_inf.shape, found_inf.stride(), found_inf.dtype)
    for mesh, mesh_dims in _widest(_sharing_out([*_parameters.get(), *grads])):
        if any(_is_missed_by_first(grads[0], mesh, mesh_dim) for mesh_dim in mesh_dims):
            note_effect("found-inf-reduction", op_call, "reduced over more ranks than share out the first gradient")
        placements = tuple(Partial("max") if dim in mesh_dims else Replicate() for dim in range(mesh.ndim))
        flags = DTensor(found_inf, DTensorSpec(mesh, placements, meta), requires_grad=False)
        found_inf.copy_(flags.full_tensor())


def _local_part(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def _is_missed_by_first(first: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> bool:
    return not isinstance(first, DTensor) or first.device_mesh != mesh or first.placements[mesh_dim].is_replicate()


def _sharing_out(grads: list[torch.Tensor]) -> list[MeshDims]:
    """Each mesh that this rank is on, with the dimensions along which the ranks hold different parts of a gradient."""
    dims_by_mesh: dict[DeviceMesh, set[int]] = {}
    for grad in grads:
        if isinstance(grad, DTensor):
            mesh_dims = dims_by_mesh.setdefault(grad.device_mesh, set())
            mesh_dims.update(dim for dim, placement in enumerate(grad.placements) if not placement.is_replicate())
    return [(mesh, tuple(sorted(dims))) for mesh, dims in dims_by_mesh.items() if mesh.get_coordinate() is not None]


def _widest(candidates: list[MeshDims]) -> list[MeshDims]:
    """Leaves out those whose ranks another reaches too, as FSDP + TP does those of FSDP alone."""
    if len(candidates) == 1:
        return candidates
    reached = {candidate: set(ranks_along(*candidate)) for candidate in candidates}
    kept: list[MeshDims] = []
    for candidate in sorted(candidates, key=lambda each: len(reached[each]), reverse=True):
        if not any(reached[candidate] <= reached[wider] for wider in kept):
            kept.append(candidate)
    return kept
