import functools
from typing import Any

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.fixes._plan_review import Propagate, specs_in, with_args

# Each takes its dim second.
_OPS_THAT_MISREAD_DIM = ("aten::cumprod", "aten::cumsum", "aten::index_select", "aten::logcumsumexp", "aten::stack")


def count_dims_from_the_front(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_with_positive_dim(self: Any, op_schema: OpSchema) -> OutputSharding:
        op = op_schema.op
        if op.name() in _OPS_THAT_MISREAD_DIM:
            tensors, *rest = op_schema.args_schema
            if rest and isinstance(rest[0], int) and rest[0] < 0:
                ndim = max(specs_in(tensors)[0].ndim + (op.name() == "aten::stack"), 1)
                if rest[0] >= -ndim:  # otherwise torch's own error should name the dim that was passed
                    args = (tensors, rest[0] + ndim, *rest[1:])
                    op_schema = with_args(op_schema, args)
        return propagate(self, op_schema)

    return propagate_with_positive_dim
