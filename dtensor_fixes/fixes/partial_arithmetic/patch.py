import functools
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.fixes._partials import IDEMPOTENT_REDUCTIONS, pending_reduction
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning


def reduce_before_arithmetic(propagate: Propagate) -> Propagate:
    return replanning(propagate, _misapplies_to_terms)


def split_into_copies(partition: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For a release that can only split a value into a sum: an input that was reduced first may meet any other."""

    @functools.wraps(partition)
    def partition_or_copy(self: Partial, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
        return tensor if self.reduce_op in IDEMPOTENT_REDUCTIONS else partition(self, tensor, mesh, mesh_dim)

    return partition_or_copy


def _misapplies_to_terms(plan: Plan, mesh_dim: int) -> bool:
    """Whether the op would run on each rank's term although it does not distribute over the reduction."""
    given = [pending_reduction(spec.placements[mesh_dim]) for spec in plan.given]
    used = [pending_reduction(spec.placements[mesh_dim]) for spec in plan.used]
    if any(before and after and before != after for before, after in zip(given, used)):
        return True  # the terms of one reduction are not those of another
    if any(after == "product" and not before for before, after in zip(given, used)):
        return True  # torch cannot split a value into factors

    reduction = pending_reduction(plan.outputs[0].placements[mesh_dim])
    if reduction is None:
        return plan.name in ("index", "index_select") and used[0] is not None  # sharded indices hide the reduction
    if plan.name in ("add", "sub"):
        # An operand that is not split into terms, such as a number, would count once for each rank.
        return reduction not in IDEMPOTENT_REDUCTIONS and used != ["sum", "sum"]
    if plan.name == "copy":
        return reduction not in IDEMPOTENT_REDUCTIONS and used[1:] == [None]
    if plan.name == "div":
        return any(used[1:])
    if plan.name in ("maximum", "minimum"):
        return reduction not in ("max", "min")
    if plan.name == "threshold":
        return plan.argument(2) > plan.argument(1)  # then it is not monotonic
    return plan.name in ("new_ones", "new_full") and reduction not in IDEMPOTENT_REDUCTIONS
