from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def _counts_all_tokens(
    mesh: DeviceMesh,
    op_schema: OpSchema,
    input_specs: list[DTensorSpec],
    output_specs: DTensorSpec | tuple[DTensorSpec | None, ...],
) -> bool:
    """scale_grad_by_freq divides by a token's count in all indices, not in a shard."""
    scale_grad_by_freq = op_schema.args_schema[4]
    indices_spec = input_specs[1]
    if scale_grad_by_freq and indices_spec.num_shards > 1:
        note_dropped("embedding-frequencies", op_schema.op, input_specs, "the tokens are not sharded")
        return False
    return True


def counts_own_tokens(plan: Plan, mesh_dim: int) -> bool:
    tokens = plan.used[1]
    is_split = sharded_dim(tokens, mesh_dim) is not None and tokens.mesh.size(mesh_dim) > 1
    return is_split and plan.argument("scale_grad_by_freq")
