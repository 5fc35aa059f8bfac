from typing import Any

import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import named_arguments
from dtensor_fixes.sharding.shard_sizes import shortest_shard


def squeeze_by_global_size(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    tensor, rank = args[0], max(args[0].ndim, 1)
    named = named_arguments(op, args, kwargs).get("dim", range(tensor.ndim))
    dims = {torch._prims_common.canonicalize_dim(rank, dim) for dim in ([named] if isinstance(named, int) else named)}
    to_drop = {dim for dim in dims if dim < tensor.ndim and is_known(tensor.size(dim) == 1)}
    sharded = {placement.dim for placement in tensor.placements if hasattr(placement, "dim")} & (dims - to_drop)
    is_safe = all((shortest_shard(tensor._spec, dim) or 0) > 1 for dim in sharded)
    if is_safe and op is not torch.ops.aten.squeeze.dims:  # which has no strategy
        return NotImplemented
    result = (
        torch.ops.aten.transpose.int(tensor, 0, 0) if tensor.ndim else tensor.view(())
    )  # a view that changes nothing
    for dim in sorted(to_drop, reverse=True):
        result = torch.ops.aten.squeeze.dim(result, dim)
    return result
