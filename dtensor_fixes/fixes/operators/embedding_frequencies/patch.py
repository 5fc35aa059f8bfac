from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def counts_all_tokens(mesh: DeviceMesh, op_schema: OpSchema, input_specs: list[DTensorSpec], output_specs: Any) -> bool:
    """A token's frequency is that among all indices, which a shard of them does not tell."""
    scale_grad_by_freq = op_schema.args_schema[4]
    for mesh_dim in range(mesh.ndim):
        if scale_grad_by_freq and _is_split(input_specs[1], mesh_dim):
            note_dropped("embedding-frequencies", op_schema.op, input_specs, "the tokens are not sharded")
            return False
    return True


def counts_own_tokens(plan: Plan, mesh_dim: int) -> bool:
    return _is_split(plan.used[1], mesh_dim) and plan.argument("scale_grad_by_freq")


def _is_split(tokens: DTensorSpec, mesh_dim: int) -> bool:
    return sharded_dim(tokens, mesh_dim) is not None and tokens.mesh.size(mesh_dim) > 1
