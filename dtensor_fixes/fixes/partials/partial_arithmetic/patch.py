"""Each rule says whether an op would run on the ranks' terms although it does not distribute over their reduction."""

import math
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._collective_utils import redistribute_cost
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Partial, _StridedShard

from dtensor_fixes.sharding.partials import IDEMPOTENT_REDUCTIONS, commutes, pending_reduction
from dtensor_fixes.sharding.plans import Plan, reduced
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.writes import into_placements


def split_into_copies(self: Partial, tensor: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    # Reducing copies of a value in one of these ways gives that value.
    if self.reduce_op in IDEMPOTENT_REDUCTIONS:
        return tensor


def does_not_commute(plan: Plan, mesh_dim: int) -> bool:
    return not commutes(plan.schema.op, plan.outputs[0].placements[mesh_dim])


def relabels_terms(plan: Plan, mesh_dim: int) -> bool:
    """The terms of one reduction are not those of another, and torch cannot split a value into factors."""
    changes = zip(_reductions(plan.given, mesh_dim), _reductions(plan.used, mesh_dim))
    return any(after and before != after and (before or after == "product") for before, after in changes)


def turns_shard_into_terms(plan: Plan, mesh_dim: int) -> bool:
    """An operand is to follow another into a Partial that no redistribution can make of its shard."""
    if plan.given[0].mesh.size(mesh_dim) == 1:
        return False
    for given, used in zip(plan.given, plan.used):
        becomes_terms = sharded_dim(given, mesh_dim) is not None and used.placements[mesh_dim].is_partial()
        if becomes_terms and not _can_make_terms(given, used, mesh_dim):
            return True
    return False


def _can_make_terms(given: DTensorSpec, used: DTensorSpec, mesh_dim: int) -> bool:
    shard, partial = given.placements[mesh_dim], used.placements[mesh_dim]
    if hasattr(shard, "_to_partial_tensor") and partial == Partial("sum"):
        return True  # The shard is padded with zeros.
    if isinstance(shard, _StridedShard) and type(partial) is Partial:
        # Where torch searches for a route, it gathers the shard and then splits it. Elsewhere the cost is infinite.
        cost = redistribute_cost(given, used)
        return isinstance(cost, torch.SymFloat) or math.isfinite(cost)
    return False


def hides_reduction(plan: Plan, mesh_dim: int) -> bool:
    """With sharded indices, the result is labelled a shard although it holds terms."""
    return _result_reduction(plan, mesh_dim) is None and plan.used[0].placements[mesh_dim].is_partial()


def adds_to_every_term(plan: Plan, mesh_dim: int) -> bool:
    """An operand that is not split into terms, such as a number, would count once for each rank."""
    return does_not_commute(plan, mesh_dim) and _reductions(plan.used, mesh_dim) != ["sum", "sum"]


def copies_into_every_term(plan: Plan, mesh_dim: int) -> bool:
    """The source is a tensor that is not split into terms, or a number."""
    return does_not_commute(plan, mesh_dim) and not any(_reductions(plan.used, mesh_dim)[1:])


def divides_by_term(plan: Plan, mesh_dim: int) -> bool:
    return _result_reduction(plan, mesh_dim) is not None and any(_reductions(plan.used, mesh_dim)[1:])


def divide_number_by_total(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """No rule can do this, since a plan's key need not say on which side of the division the number is."""
    dividend, divisor = args
    if isinstance(dividend, torch.Tensor) or not any(placement.is_partial() for placement in divisor.placements):
        return NotImplemented
    # This runs below autograd, where `redistribute` must not be called.
    total = reduced(divisor._spec)
    local = into_placements(divisor._local_tensor, divisor._spec, total)
    return op(dividend, DTensor(local, total, requires_grad=False))


def thresholds_out_of_order(plan: Plan, mesh_dim: int) -> bool:
    """With a value above the threshold, the op is not monotonic."""
    return _result_reduction(plan, mesh_dim) is not None and plan.argument("value") > plan.argument("threshold")


def _result_reduction(plan: Plan, mesh_dim: int) -> str | None:
    return pending_reduction(plan.outputs[0].placements[mesh_dim])


def _reductions(specs: list[DTensorSpec], mesh_dim: int) -> list[str | None]:
    return [pending_reduction(spec.placements[mesh_dim]) for spec in specs]
