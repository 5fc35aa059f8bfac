from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim


def takes_extremum_of_nothing(plan: Plan, mesh_dim: int) -> bool:
    dim = sharded_dim(plan.used[0], mesh_dim)
    if dim is None or pending_reduction(plan.outputs[0].placements[mesh_dim]) not in ("max", "min"):
        return False
    return has_empty_shard(plan.used[0], dim)
