import torch

from dtensor_fixes.sharding.partials import commutes, norm_reduction, pending_reduction
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, sharded_dim


def reduces_out_of_order(plan: Plan, mesh_dim: int) -> bool:
    result = plan.outputs[0].placements[mesh_dim]
    # Indices, the second result of max and min, cannot be combined at all.
    if result.is_partial() and len(plan.outputs) > 1:
        return True
    return not commutes(plan.schema.op, result)


def averages_out_of_order(plan: Plan, mesh_dim: int) -> bool:
    """The mean of the shards' means is the whole mean only if the shards are equally long."""
    dim = sharded_dim(plan.used[0], mesh_dim)
    is_pending = plan.outputs[0].placements[mesh_dim].is_partial()
    if is_pending and dim is not None and not has_equal_shards(plan.used[0], dim):
        return True
    return reduces_out_of_order(plan, mesh_dim)


def combines_truths_wrongly(plan: Plan, mesh_dim: int) -> bool:
    return reduces_out_of_order(plan, mesh_dim) or _leaves_numbers(plan, mesh_dim)


def takes_norm_of_terms(plan: Plan, mesh_dim: int) -> bool:
    """Orders 1 and infinity leave a plain sum or maximum, whose terms may differ in sign."""
    left_pending = pending_reduction(plan.outputs[0].placements[mesh_dim])
    if left_pending is None or not _was_partial(plan, mesh_dim):
        return False
    order = plan.schema.args_schema[1] if len(plan.schema.args_schema) > 1 else None
    return left_pending != norm_reduction(2 if order is None else order)


def _leaves_numbers(plan: Plan, mesh_dim: int) -> bool:
    """Only bools add up to "or" and multiply to "and". The result for uint8 is uint8."""
    terms = plan.used[0] if _was_partial(plan, mesh_dim) else plan.outputs[0]
    return plan.outputs[0].placements[mesh_dim].is_partial() and terms.tensor_meta.dtype != torch.bool


def _was_partial(plan: Plan, mesh_dim: int) -> bool:
    return plan.used[0].placements[mesh_dim].is_partial()
