import math
from typing import Any

import torch
from torch._prims_common import canonicalize_dim
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Replicate, Shard

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_call
from dtensor_fixes.sharding.plans import contiguous_spec, named_arguments, reduced, replicated
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.strided_layout import along_dim

_NO_INDEX = torch.iinfo(torch.int64).max


def find_first_extremum(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    tensor, dim, keepdim = named_arguments(op, args, kwargs).values()
    spec, local, mesh = reduced(tensor._spec), tensor._local_tensor, tensor.device_mesh
    if tensor.dtype == torch.bool or tensor.is_complex():
        op(local.new_zeros(1), 0)  # raises torch's own error if the op does not take this dtype
    if dim is not None:
        dim = canonicalize_dim(tensor.ndim, dim)
    dims = [each for each in range(tensor.ndim) if dim is None or each == dim]
    if any(is_known(tensor.size(each) == 0) for each in dims):
        raise IndexError(f"first-extremum: {op} has no answer along a dimension of size 0, in {tuple(tensor.shape)}.")
    if spec.placements != tensor.placements:
        local = redistribute_local_tensor(local, tensor._spec, spec)
    cutting = [mesh_dim for mesh_dim in range(mesh.ndim) if sharded_dim(spec, mesh_dim) in dims]
    kept = [each for each in range(tensor.ndim) if keepdim or each not in dims]

    if mesh.get_coordinate() is None:
        results = [local.new_empty(0), local.new_empty(0, dtype=torch.int64)]
    elif cutting:
        is_max = "max" in op._opname
        values, indices = (_from_all(each, mesh, cutting) for each in _own_candidates(local, spec, dims, is_max))
        local_shape = [1 if each in dims else local.size(each) for each in kept]
        results = [each.reshape(local_shape) for each in _first_best(values, indices, is_max)]
    else:
        results = torch.utils._pytree.tree_leaves(op(local, dim, keepdim))

    shape = [1 if each in dims else tensor.size(each) for each in kept]
    placements = [
        Replicate() if mesh_dim in cutting or each.is_replicate() else along_dim(each, kept.index(each.dim))
        for mesh_dim, each in enumerate(spec.placements)
    ]
    wrapped = tuple(
        DTensor(each.contiguous(), contiguous_spec(mesh, placements, shape, each.dtype), requires_grad=False)
        for each in results[-len(op._schema.returns) :]
    )
    if cutting:
        note_call("first-extremum", op, tensor, wrapped, "each rank's candidates are all-gathered")
    return wrapped if len(wrapped) > 1 else wrapped[0]


def _own_candidates(local: torch.Tensor, spec: DTensorSpec, dims: list[int], is_max: bool) -> tuple[Any, Any]:
    """The best values of this rank's shard and their global indices. An empty shard offers what loses every tie."""
    rows = local.flatten() if len(dims) > 1 else local.movedim(dims[0], -1)
    if is_known(rows.size(-1) == 0):
        values = rows.new_full(rows.shape[:-1], _worst(local.dtype, is_max))
        return values, torch.full_like(values, _NO_INDEX, dtype=torch.int64)
    values, position = rows.max(-1) if is_max else rows.min(-1)
    index, stride = torch.zeros_like(position), 1
    for dim in reversed(dims):
        index = index + _global_indices(spec, dim, local.device).take(position % local.size(dim)) * stride
        position, stride = position // local.size(dim), stride * spec.shape[dim]
    return values, index


def _global_indices(spec: DTensorSpec, dim: int, device: torch.device) -> torch.Tensor:
    """Those that this rank holds along `dim`."""
    cuts = [
        along_dim(each, 0) if sharded_dim(spec, n) == dim else Replicate() for n, each in enumerate(spec.placements)
    ]
    own = contiguous_spec(spec.mesh, cuts, [spec.shape[dim]], torch.int64)
    return redistribute_local_tensor(torch.arange(spec.shape[dim], device=device), replicated(own), own)


def _from_all(own: torch.Tensor, mesh: DeviceMesh, mesh_dims: list[int]) -> torch.Tensor:
    """What the ranks along `mesh_dims` have, stacked."""
    # With no spec: the sizes here are local, which under LocalTensorMode cannot be hashed.
    stacked = own.unsqueeze(0)
    for mesh_dim in mesh_dims:
        if (ranks := mesh.size(mesh_dim)) > 1:
            stacked = Shard(0)._to_replicate_tensor(stacked, mesh, mesh_dim, [ranks * stacked.size(0), *own.shape])
    return stacked


def _first_best(values: torch.Tensor, indices: torch.Tensor, is_max: bool) -> tuple[torch.Tensor, torch.Tensor]:
    best = values.amax(0) if is_max else values.amin(0)
    # A NaN beats every number, and equals nothing.
    return best, indices.masked_fill((values != best) & ~values.isnan(), _NO_INDEX).amin(0)


def _worst(dtype: torch.dtype, is_max: bool) -> float:
    if dtype == torch.bool:
        return not is_max
    if dtype.is_floating_point:
        return -math.inf if is_max else math.inf
    return torch.iinfo(dtype).min if is_max else torch.iinfo(dtype).max
