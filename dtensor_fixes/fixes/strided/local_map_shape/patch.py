import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed._functional_collectives import _are_we_tracing, all_reduce
from torch.distributed.tensor._api import DTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.chunk_check import refuse_other_chunks
from dtensor_fixes.sharding.plans import with_placements
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, sharded_dim


def with_true_shapes(call_locally: Callable[..., Any]) -> Callable[..., Any]:
    names = list(inspect.signature(call_locally).parameters)
    placements_at, arguments_at = names.index("in_placements"), names.index("args")

    @functools.wraps(call_locally)
    def _local_map_wrapped(*args: Any, **kwargs: Any) -> Any:
        results = call_locally(*args, **kwargs)
        if torch.compiler.is_compiling() or _are_we_tracing():
            return results
        inputs = zip(tree_leaves(args[arguments_at:]), args[placements_at] or itertools.repeat(None))
        if all(_is_even(each, placements) for each, placements in inputs if isinstance(each, DTensor)):
            return results
        return tree_map_only(DTensor, _with_true_shape, results)

    return _local_map_wrapped


def _is_even(tensor: DTensor, placements: Any) -> bool:
    spec = tensor._spec
    if placements is not None and tuple(placements) != spec.placements:
        spec = with_placements(spec, placements)
    return all(has_equal_shards(spec, each.dim % spec.ndim) for each in spec.placements if hasattr(each, "dim"))


def _with_true_shape(tensor: DTensor) -> DTensor:
    mesh, local = tensor.device_mesh, tensor.to_local()
    dims = [sharded_dim(tensor._spec, mesh_dim) for mesh_dim in range(mesh.ndim)]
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
    refuse_other_chunks(local, result._spec, "local_map")
    return result
