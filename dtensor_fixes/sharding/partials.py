"""What a `Partial` placement stands for."""

from collections.abc import Iterable

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.sharding.coordinates import coordinate_on

LINEAR_REDUCTIONS = frozenset({"sum", "avg"})
# Reducing copies of one value gives that value.
IDEMPOTENT_REDUCTIONS = frozenset({"avg", "max", "min"})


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


def mixes_reductions(placements: Iterable[Placement]) -> bool:
    """Whether the value depends on the order in which the mesh dimensions are reduced."""
    reductions = {pending_reduction(placement) for placement in placements if isinstance(placement, Partial)}
    return len(reductions) > 1 and reductions != LINEAR_REDUCTIONS


def on_first_rank(tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, elsewhere: int = 0) -> torch.Tensor:
    """`tensor` on the first rank of `mesh_dim`, and `elsewhere` on the others.

    There is no branch on the rank: all ranks trace the same graph, and the coordinate may be symbolic.
    """
    return tensor.masked_fill(tensor.new_full((), coordinate_on(mesh, mesh_dim), dtype=torch.int64) != 0, elsewhere)
