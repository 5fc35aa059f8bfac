import torch
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.plans import specs_in, with_args


def with_dim_from_the_front(schema: OpSchema) -> OpSchema:
    """For ops that take their dim second."""
    tensors, *rest = schema.args_schema
    if not rest or not isinstance(rest[0], int):
        return schema
    new_dims = 1 if schema.op is torch.ops.aten.stack.default else 0
    ndim = max(specs_in(tensors)[0].ndim + new_dims, 1)
    if not -ndim <= rest[0] < 0:  # torch's own error should name a dim that is out of range
        return schema
    return with_args(schema, (tensors, rest[0] + ndim, *rest[1:]))


def with_dim_of_input_sizes(schema: OpSchema) -> OpSchema:
    gradient, input_sizes, dim, *rest = schema.args_schema
    return schema if dim >= 0 else with_args(schema, (gradient, input_sizes, dim + len(input_sizes), *rest))
