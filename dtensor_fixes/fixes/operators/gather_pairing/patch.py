from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def pairs_other_rows(plan: Plan, mesh_dim: int) -> bool:
    lengths = [spec.shape[dim] for spec in plan.used if (dim := sharded_dim(spec, mesh_dim)) is not None]
    return any(is_known(length != lengths[0]) for length in lengths)
