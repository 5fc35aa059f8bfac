import dataclasses

from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, RuntimeSchemaInfo

from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim

_SEQUENCE = 2


def key_apart(op_info: OpInfo) -> None:
    op_info.schema = _with_key_of_ring_attention(op_info.schema)


def _with_key_of_ring_attention(schema: OpSchema) -> OpSchema:
    """A key has one entry for each keyword that is named, passed or not, so no ordinary call has one as long."""
    info = schema.schema_info or RuntimeSchemaInfo()
    info = dataclasses.replace(info, static_kwargkey=[*(info.static_kwargkey or ()), "context_parallel"])
    return OpSchema(schema.op, schema.args_schema, schema.kwargs_schema, info)


def cuts_sequence_without_ring(plan: Plan, mesh_dim: int) -> bool:
    has_ring = plan.schema.op in DTensor._op_dispatcher._custom_op_handlers
    is_cut = sharded_dim(plan.used[0], mesh_dim) == _SEQUENCE and plan.used[0].mesh.size(mesh_dim) > 1
    return is_cut and not has_ring
