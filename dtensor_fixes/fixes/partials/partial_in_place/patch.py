from typing import Any

import torch
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.sharding.partials import commutes, pending_reduction
from dtensor_fixes.sharding.plans import Plan, reduced
from dtensor_fixes.sharding.writes import into_placements


def fills_terms(plan: Plan, mesh_dim: int) -> bool:
    return not commutes(plan.schema.op, plan.used[0].placements[mesh_dim])


def fill_with_terms(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    tensor, value = args
    if tensor.device_mesh.get_coordinate() is None:
        return tensor  # this rank has no term
    if all(commutes(op, placement) for placement in tensor.placements):
        return NotImplemented
    local = into_placements(torch.full_like(tensor._local_tensor, value), reduced(tensor._spec), tensor._spec)
    terms = DTensor(local, tensor._spec, requires_grad=False)
    if {pending_reduction(placement) for placement in tensor.placements} <= {None, "sum"}:
        return tensor.zero_().add_(terms)  # on 2.9, copy_ would reduce both tensors first
    return tensor.copy_(terms)
