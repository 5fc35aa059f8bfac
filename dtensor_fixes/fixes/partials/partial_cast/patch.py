import torch

from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import Plan


def casts_terms(plan: Plan, mesh_dim: int) -> bool:
    """Whether each rank's term would be cast, explicitly or by type promotion, where only the total may be."""
    result = plan.outputs[0]
    if not result.placements[mesh_dim].is_partial() or result.tensor_meta is None:
        return False
    if plan.schema.op is torch.ops.aten.view.dtype:
        return result.tensor_meta.dtype != plan.given[0].tensor_meta.dtype
    for given, used in zip(plan.given, plan.used):
        reduction = pending_reduction(used.placements[mesh_dim])
        source, target = given.tensor_meta.dtype, result.tensor_meta.dtype
        # A replicated integer is split into itself and zeros, which any cast keeps.
        has_terms = given.placements[mesh_dim].is_partial() or _is_fractional(source)
        if reduction and has_terms and not _cast_commutes(reduction, source, target):
            return True
    return False


def _cast_commutes(reduction: str, source: torch.dtype, target: torch.dtype) -> bool:
    """Whether casting the terms gives the cast total, but for rounding and for values that do not fit `target`."""
    if source == target:
        return True
    if target == torch.bool:
        return False
    if target.is_complex and reduction.endswith("-norm"):
        return False  # the root of a complex power need not be the number that was raised
    if reduction in ("max", "min"):
        return target.is_signed or not source.is_signed  # truncation keeps order; wrapping around does not
    if _is_fractional(source):
        return _is_fractional(target) and (reduction != "product" or target.is_complex or not source.is_complex)
    if reduction == "product" and source == torch.bool:
        return True
    # Sums of bools saturate, those of small integers wrap around on the way, and an integer average is rounded.
    return reduction in ("sum", "product") and source.itemsize >= 4


def _is_fractional(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
