import functools
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.fixes._partials import pending_reduction
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning

# Ops that take only a shape from their input.
_NO_READS = ("new_", "empty_like")


def reduce_before_cast(propagate: Propagate) -> Propagate:
    propagate_soundly = replanning(propagate, _casts_terms)

    @functools.wraps(propagate)
    def propagate_or_decline(self: Any, op_schema: OpSchema) -> OutputSharding:
        if _is_cached_without_dtype(op_schema) and any(p.is_partial() for p in op_schema.args_spec[0].placements):
            # The plan for .double() would serve .long(). On this error the dispatcher decomposes to aten._to_copy.
            raise NotImplementedError(f"{op_schema.op} has no sharding strategy for a Partial input.")
        return propagate_soundly(self, op_schema)

    return propagate_or_decline


def _is_cached_without_dtype(schema: OpSchema) -> bool:
    return schema.op is torch.ops.aten.to.dtype and (not schema.schema_info or schema.schema_info.static_argnum > 1)


def _casts_terms(plan: Plan, mesh_dim: int) -> bool:
    """Whether each rank's term would be cast, explicitly or by type promotion, where only the total may be."""
    result = plan.outputs[0]
    if not result.placements[mesh_dim].is_partial() or result.tensor_meta is None or plan.name.startswith(_NO_READS):
        return False
    if plan.schema.op is torch.ops.aten.view.dtype:
        return True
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
