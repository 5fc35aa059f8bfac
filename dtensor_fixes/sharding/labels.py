"""Placements in short, for reports."""

from collections.abc import Sequence

from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.sharding.partials import is_masked, pending_reduction
from dtensor_fixes.sharding.strided_layout import split_factor_of


def label_of_placements(placements: Sequence[Placement]) -> str:
    return f"[{', '.join(map(_label, placements))}]"


def _label(placement: Placement) -> str:
    """Torch's own differ between releases, and one of them holds an address."""
    if reduction := pending_reduction(placement):
        return "P(masked)" if is_masked(placement) else f"P({reduction})"
    if placement.is_replicate():
        return "R"
    factor = split_factor_of(placement)
    return f"S({placement.dim})" if factor == 1 else f"_S({placement.dim}, {factor})"
