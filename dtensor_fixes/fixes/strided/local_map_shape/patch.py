from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed._functional_collectives import _are_we_tracing, all_reduce
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard
from torch.utils._pytree import tree_map_only

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.chunk_check import refuse_other_chunks
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, sharded_dims


def measure_uneven_outputs(flat_args: list[Any], in_placements: Sequence[Any] | None, flat_dist_out: list[Any]) -> None:
    # from_local assumes even shards. Finding the true shape takes collectives, so only uneven inputs pay for it.
    if not torch.compiler.is_compiling() and not _are_we_tracing() and _has_uneven_input(flat_args, in_placements):
        flat_dist_out = tree_map_only(DTensor, _with_true_shape, flat_dist_out)


def _has_uneven_input(args: list[Any], in_placements: Sequence[Any] | None) -> bool:
    """As the local function gets them, which is after any redistribution to `in_placements`."""
    for position, arg in enumerate(args):
        if not isinstance(arg, DTensor):
            continue
        spec = arg._spec
        if in_placements is not None and tuple(in_placements[position]) != spec.placements:
            placements = tuple(_from_the_front(placement, spec.ndim) for placement in in_placements[position])
            spec = DTensorSpec(spec.mesh, placements, spec.tensor_meta)
        if any(dim is not None and not has_equal_shards(spec, dim) for dim in sharded_dims(spec)):
            return True
    return False


def _from_the_front(placement: Placement, ndim: int) -> Placement:
    """A spec refuses a negative dimension."""
    if isinstance(placement, _StridedShard):
        return _StridedShard(placement.dim % ndim, split_factor=placement.split_factor)
    return Shard(placement.dim % ndim) if isinstance(placement, Shard) else placement


def _with_true_shape(tensor: DTensor) -> DTensor:
    mesh, local = tensor.device_mesh, tensor.to_local()
    dims = sharded_dims(tensor._spec)
    if set(dims) == {None} or mesh.get_coordinate() is None:
        return tensor
    shape = list(local.shape)
    for mesh_dim, dim in enumerate(dims):
        if dim is not None:
            shape[dim] = int(all_reduce(torch.tensor(shape[dim], device=mesh.device_type), "sum", (mesh, mesh_dim)))
    if shape != list(tensor.shape):
        note_effect(
            "local-map-shape", "local_map", f"all-reduces give a result with {tensor.placements} the shape {shape}"
        )
    stride = make_contiguous_strides_for(shape)
    result = DTensor.from_local(local, mesh, tensor.placements, shape=torch.Size(shape), stride=stride)
    refuse_other_chunks(local, result._spec, "local-map-shape: local_map")
    return result
