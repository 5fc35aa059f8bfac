from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.fixes._partials import is_masked
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning

_LOOKUPS = ("embedding", "gather")
# They leave every element where the mask expects it, and keep zero at zero.
_MASK_PRESERVING_OPS = ("alias", "clone", "detach", "div", "mul", "neg", "to", "to_copy", "view")


def keep_masks_valid(propagate: Propagate) -> Propagate:
    return replanning(propagate, _invalidates_mask)


def _invalidates_mask(plan: Plan, mesh_dim: int) -> bool:
    result = plan.outputs[0]
    if not is_masked(result.placements[mesh_dim]):
        return False
    if plan.name in _LOOKUPS:
        return not _holds_one_chunk(plan.used[0], mesh_dim)
    masked = [spec for spec in plan.used if is_masked(spec.placements[mesh_dim])]
    return plan.name not in _MASK_PRESERVING_OPS or len(masked) != 1 or masked[0].shape != result.shape


def _holds_one_chunk(table: DTensorSpec, mesh_dim: int) -> bool:
    """Whether a rank's rows are the chunk that its coordinate on `mesh_dim` selects, as the mask assumes."""
    placement = table.placements[mesh_dim]
    cuts = [
        other
        for ranks, other in zip(table.mesh.shape, table.placements)
        if getattr(other, "dim", None) == getattr(placement, "dim", None) and ranks > 1
    ]
    return len(cuts) <= 1 and not any(isinstance(cut, _StridedShard) for cut in cuts)
