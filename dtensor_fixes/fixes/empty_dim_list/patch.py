import functools
from typing import Any

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.fixes._plan_review import Propagate, specs_in, with_args

# The reductions for which an empty list means every dimension, and where they take it. For any and all it means none.
_POSITION_OF_DIMS = {
    "aten::amax": 1,
    "aten::amin": 1,
    "aten::linalg_vector_norm": 2,
    "aten::mean": 1,
    "aten::nansum": 1,
    "aten::std": 1,
    "aten::sum": 1,
    "aten::var": 1,
}


def read_no_dims_as_all(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_with_dims_listed(self: Any, op_schema: OpSchema) -> OutputSharding:
        args, position = op_schema.args_schema, _POSITION_OF_DIMS.get(op_schema.op._schema.name)
        if position and position < len(args) and isinstance(args[position], (list, tuple)) and not args[position]:
            args = (*args[:position], list(range(specs_in(args)[0].ndim)), *args[position + 1 :])
            op_schema = with_args(op_schema, args)
        return propagate(self, op_schema)

    return propagate_with_dims_listed
