from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.sharding.partials import is_masked
from dtensor_fixes.sharding.plans import Plan


def leaves_mask_pending(plan: Plan, mesh_dim: int) -> bool:
    return is_masked(plan.outputs[0].placements[mesh_dim])


def looks_up_in_scattered_rows(plan: Plan, mesh_dim: int) -> bool:
    return leaves_mask_pending(plan, mesh_dim) and not _holds_one_chunk(plan.used[0], mesh_dim)


def moves_masked_elements(plan: Plan, mesh_dim: int) -> bool:
    masked = [spec for spec in plan.used if is_masked(spec.placements[mesh_dim])]
    return leaves_mask_pending(plan, mesh_dim) and (len(masked) != 1 or masked[0].shape != plan.outputs[0].shape)


def _holds_one_chunk(table: DTensorSpec, mesh_dim: int) -> bool:
    """Whether a rank's rows are the chunk that its coordinate on `mesh_dim` selects, as the mask assumes."""
    placement = table.placements[mesh_dim]
    cuts = [
        other
        for ranks, other in zip(table.mesh.shape, table.placements)
        if getattr(other, "dim", None) == getattr(placement, "dim", None) and ranks > 1
    ]
    return len(cuts) <= 1 and not any(isinstance(cut, _StridedShard) for cut in cuts)
