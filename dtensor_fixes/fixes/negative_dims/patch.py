import functools
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.fixes._plan_review import Propagate, specs_in


def count_dims_from_the_front(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_with_positive_dim(self: Any, op_schema: OpSchema) -> OutputSharding:
        aten, op = torch.ops.aten, op_schema.op
        if op in (aten.cumsum.default, aten.index_select.default, aten.stack.default):
            tensors, *rest = op_schema.args_schema
            if rest and isinstance(rest[0], int) and rest[0] < 0:
                ndim = max(specs_in(tensors)[0].ndim + (op is aten.stack.default), 1)
                if rest[0] >= -ndim:  # otherwise torch's own error should name the dim that was passed
                    args = (tensors, rest[0] + ndim, *rest[1:])
                    op_schema = OpSchema(op, args, op_schema.kwargs_schema, op_schema.schema_info)
        return propagate(self, op_schema)

    return propagate_with_positive_dim
