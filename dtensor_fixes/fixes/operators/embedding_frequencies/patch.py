from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def counts_own_tokens(plan: Plan, mesh_dim: int) -> bool:
    _, tokens = plan.used
    is_split = sharded_dim(tokens, mesh_dim) is not None and tokens.mesh.size(mesh_dim) > 1
    return is_split and plan.argument("scale_grad_by_freq")
