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
    """Whether casting the terms gives the cast total, but for the rounding and the range of floating dtypes."""
    if source == target:
        return True
    if target == torch.bool:
        return False
    if target.is_complex and reduction.endswith("-norm"):
        return False  # the root of a complex power need not be the number that was raised
    if reduction in ("max", "min"):
        return _is_fractional(target) or _keeps_order(reduction, source, target)
    if _is_fractional(source):
        return _is_fractional(target) and (reduction != "product" or target.is_complex or not source.is_complex)
    if reduction == "product" and source == torch.bool:
        return True
    if reduction not in ("sum", "product") or source.itemsize < 4:
        return False  # an integer average is rounded, sums of bools saturate, and those of small integers wrap around
    # The total wraps around as `source` does, which only a dtype that is no wider repeats. Counts are int64, and are
    # taken not to reach 2**63.
    return source.itemsize == 8 or (not _is_fractional(target) and target.itemsize <= source.itemsize)


def _keeps_order(reduction: str, source: torch.dtype, target: torch.dtype) -> bool:
    """For an integer `target`. Truncation keeps order, and wrapping around does not."""
    if source == torch.bool:
        return True
    if _is_fractional(source):
        # A rank that has nothing to offer often holds an infinity. On a CPU, either one becomes the least integer.
        return reduction == "max" and target.is_signed and target.itemsize >= 4
    return torch.iinfo(target).min <= torch.iinfo(source).min and torch.iinfo(source).max <= torch.iinfo(target).max


def _is_fractional(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
