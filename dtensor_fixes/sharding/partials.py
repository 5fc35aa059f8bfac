"""What a `Partial` placement stands for, and what commutes with its reduction."""

from collections.abc import Set

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.sharding.coordinates import coordinate_on

LINEAR_REDUCTIONS = frozenset({"sum", "avg"})
# Reducing copies of one value gives that value.
IDEMPOTENT_REDUCTIONS = frozenset({"avg", "max", "min"})

# The reductions that may stay pending through an op, and through its in-place and foreach variants.
_COMMUTING_REDUCTIONS: dict[str, Set[str]] = {
    "sum": LINEAR_REDUCTIONS,
    "nansum": LINEAR_REDUCTIONS,
    "mean": LINEAR_REDUCTIONS,
    "prod": {"product"},
    "max": {"max"},
    "amax": {"max"},
    "min": {"min"},
    "amin": {"min"},
    # Bools add up to "or" and multiply to "and".
    "any": {"sum", "max"},
    "all": {"product", "min"},
    "maximum": {"max", "min"},
    "minimum": {"max", "min"},
    # These put one value into every rank's term, unless the operand is split into terms too.
    "add": IDEMPOTENT_REDUCTIONS,
    "sub": IDEMPOTENT_REDUCTIONS,
    "copy": IDEMPOTENT_REDUCTIONS,
    "fill": IDEMPOTENT_REDUCTIONS,
    "new_ones": IDEMPOTENT_REDUCTIONS,
    "new_full": IDEMPOTENT_REDUCTIONS,
}


def pending_reduction(placement: Placement) -> str | None:
    """How the ranks' terms combine, such as "sum", "max" or "2-norm". None if `placement` is not a `Partial`."""
    if not isinstance(placement, Partial):
        return None
    # A norm partial's reduce_op is the collective that it uses, which for most orders is not all that it does.
    order = getattr(placement, "norm_type", 1)
    if placement.reduce_op == "sum" and order not in (0, 1):
        return norm_reduction(order)
    return placement.reduce_op


def norm_reduction(order: float) -> str:
    return f"{float(order):g}-norm"


def is_masked(placement: Placement) -> bool:
    """Whether `placement` is what a lookup in a row-sharded table leaves."""
    return hasattr(placement, "mask_buffer")


def commutes(op: torch._ops.OpOverload, placement: Placement) -> bool:
    """Whether an op of the table may run on each rank's term and leave `placement`. True if nothing is pending."""
    reduction = pending_reduction(placement)
    name = op._opname.removeprefix("_foreach_").removesuffix("_")
    return reduction is None or reduction in _COMMUTING_REDUCTIONS[name]


def on_first_rank(tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, elsewhere: int = 0) -> torch.Tensor:
    """`tensor` on the first rank of `mesh_dim`, and `elsewhere` on the others.

    There is no branch on the rank: all ranks trace the same graph, and the coordinate may be symbolic.
    """
    rank = tensor.new_full((), coordinate_on(mesh, mesh_dim), dtype=torch.int64)
    return tensor.masked_fill(rank != 0, elsewhere)
