from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.plans import specs_in, with_args


def with_dims_listed(schema: OpSchema) -> OpSchema:
    args = list(schema.args_schema)
    for position, (argument, value) in enumerate(zip(schema.op._schema.arguments, args)):
        if argument.name == "dim" and isinstance(value, (list, tuple)) and not value:
            args[position] = list(range(specs_in(args)[0].ndim))
            return with_args(schema, tuple(args))
    return schema
