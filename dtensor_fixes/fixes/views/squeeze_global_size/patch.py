from typing import Any

import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import named_arguments


def squeeze_by_global_size(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    tensor, rank = args[0], max(args[0].ndim, 1)
    named = named_arguments(op, args, kwargs).get("dim", range(tensor.ndim))
    dims = {torch._prims_common.canonicalize_dim(rank, dim) for dim in ([named] if isinstance(named, int) else named)}
    to_drop = {dim for dim in dims if dim < tensor.ndim and is_known(tensor.size(dim) == 1)}
    sharded = {getattr(placement, "dim", None) for placement in tensor.placements}
    if op is not torch.ops.aten.squeeze.dims and sharded.isdisjoint(dims - to_drop):
        return NotImplemented
    result = (
        torch.ops.aten.transpose.int(tensor, 0, 0) if tensor.ndim else tensor.view(())
    )  # a view that changes nothing
    for dim in sorted(to_drop, reverse=True):
        result = torch.ops.aten.squeeze.dim(result, dim)
    return result
