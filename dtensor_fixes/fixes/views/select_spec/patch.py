import copy

from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.plans import with_args


def with_own_spec(schema: OpSchema) -> OpSchema:
    spec, *rest = schema.args_schema
    return schema if spec.is_sharded() else with_args(schema, (copy.copy(spec), *rest))
