from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.sharding.partials import is_masked
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim


def looks_up_in_scattered_rows(plan: Plan, mesh_dim: int) -> bool:
    return is_masked(plan.outputs[0].placements[mesh_dim]) and not _holds_one_chunk(plan.used[0], mesh_dim)


def masks_values(plan: Plan, mesh_dim: int) -> bool:
    """Whether an operand would be converted to a masked partial, or from one to another Partial."""
    for given, used in zip(plan.given, plan.used):
        before, after = given.placements[mesh_dim], used.placements[mesh_dim]
        if before != after and (is_masked(after) or (is_masked(before) and after.is_partial())):
            return True
    return False


def _holds_one_chunk(table: DTensorSpec, mesh_dim: int) -> bool:
    """Whether a rank's rows are the chunk that its coordinate on `mesh_dim` selects, as the mask assumes."""
    placement = table.placements[mesh_dim]
    cuts = [
        other
        for ranks, other in zip(table.mesh.shape, table.placements)
        if getattr(other, "dim", None) == getattr(placement, "dim", None) and ranks > 1
    ]
    if len(cuts) > 1 or any(isinstance(cut, _StridedShard) for cut in cuts):
        return False
    # A masked index becomes 0, and a rank with no rows has no row 0.
    return not has_empty_shard(table, sharded_dim(table, mesh_dim) or 0)
