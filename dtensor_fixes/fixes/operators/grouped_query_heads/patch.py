from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.paired_shards import shards_hold_whole_blocks
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def separates_queries_from_keys(plan: Plan, mesh_dim: int) -> bool:
    """Keys and values may have different numbers of heads. A single one serves all queries, wherever they are."""
    first = 1 if plan.schema.op._opname.endswith("_backward") else 0  # the gradient comes before them
    query, key, value = plan.used[first : first + 3]
    dim = query.ndim - 3
    if sharded_dim(query, mesh_dim) != dim or query.mesh.size(mesh_dim) == 1:
        return False
    for shared in (key, value):
        if shared.ndim != query.ndim:
            continue  # it broadcasts
        heads, groups = query.shape[dim], shared.shape[dim]
        if is_known(groups == heads) or is_known(groups == 1):
            continue
        if sharded_dim(shared, mesh_dim) != dim or not shards_hold_whole_blocks(query, shared, dim, heads // groups):
            return True
    return False
