import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.fixes._partials import LINEAR_REDUCTIONS, norm_reduction, pending_reduction
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning
from dtensor_fixes.fixes._strided_layout import split_factor_of
from dtensor_fixes.geometry import divides

# For each reducing op, the pending reductions that may stay pending while it runs.
_COMMUTES_WITH = {
    "sum": LINEAR_REDUCTIONS,
    "nansum": LINEAR_REDUCTIONS,
    "mean": LINEAR_REDUCTIONS,
    "prod": {"product"},
    "amax": {"max"},
    "max": {"max"},
    "amin": {"min"},
    "min": {"min"},
    "any": {"sum", "max"},
    "all": {"product", "min"},
}
_NORM_OPS = ("norm", "linalg_vector_norm")


def reduce_in_order(propagate: Propagate) -> Propagate:
    return replanning(propagate, _reduces_out_of_order)


def _reduces_out_of_order(plan: Plan, mesh_dim: int) -> bool:
    left_pending = pending_reduction(plan.outputs[0].placements[mesh_dim])
    if left_pending is None:
        return False
    source = plan.used[0]
    was_pending = source.placements[mesh_dim].is_partial()

    if plan.name in _NORM_OPS:
        # Orders 1 and infinity leave a plain sum or maximum, whose terms may differ in sign.
        return was_pending and left_pending != norm_reduction(plan.argument(1, default=2))
    if plan.name not in _COMMUTES_WITH:
        return False
    # Indices, the second result of max and min, cannot be combined at all.
    if left_pending not in _COMMUTES_WITH[plan.name] or len(plan.outputs) > 1:
        return True
    if plan.name in ("any", "all"):
        # Only bools add up to "or" and multiply to "and". The result for uint8 is uint8.
        return (source if was_pending else plan.outputs[0]).tensor_meta.dtype != torch.bool
    return plan.name == "mean" and not was_pending and not _has_equal_shards(source, mesh_dim)


def _has_equal_shards(spec: DTensorSpec, mesh_dim: int) -> bool:
    """Whether the tensor dimension that `mesh_dim` shards has the same length on every rank."""
    dim = getattr(spec.placements[mesh_dim], "dim", None)
    if dim is None:
        return True
    length = spec.shape[dim]
    for ranks, placement in zip(spec.mesh.shape, spec.placements):
        if getattr(placement, "dim", None) == dim:
            if not divides(ranks * split_factor_of(placement), length):
                return False
            length //= ranks
    return True
