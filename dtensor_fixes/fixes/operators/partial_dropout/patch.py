from collections.abc import Callable

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.sharding.plans import reduced, starting_from, with_input_specs
from dtensor_fixes.sharding.refusals import plan_where_stock_refuses


def plan_for_total(propagate: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    given = schema.args_schema[0]
    if not any(placement.is_partial() for placement in given.placements):
        return propagate(schema)
    plan_where_stock_refuses("partial-dropout")
    planned = with_input_specs(schema, [reduced(given)])
    return starting_from(planned, propagate(planned))
