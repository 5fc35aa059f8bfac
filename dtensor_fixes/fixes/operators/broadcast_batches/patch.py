from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def pairs_other_batches(plan: Plan, mesh_dim: int) -> bool:
    result = plan.outputs[0]
    dim = sharded_dim(result, mesh_dim)
    if dim is None or result.mesh.size(mesh_dim) == 1:
        return False

    def lines_up(operand: DTensorSpec) -> bool:
        # The solution for a batch of vectors has a dimension less than the matrices, and their batch.
        own_dim = dim - max(result.ndim - operand.ndim, 0)
        if (cut := sharded_dim(operand, mesh_dim)) is None:
            return own_dim < 0 or is_known(operand.shape[own_dim] == 1)
        return cut == own_dim and not is_known(operand.shape[cut] != result.shape[dim])

    # Pivots are placed like their matrices.
    named = zip(plan.schema.op._schema.arguments, plan.used)
    return not all(lines_up(spec) for argument, spec in named if argument.name != "pivots")
