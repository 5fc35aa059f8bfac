import dataclasses
import functools
from typing import Any

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding, RuntimeSchemaInfo

from dtensor_fixes.fixes._plan_review import Propagate


def key_plans_by_dtype(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_and_extend_key(self: Any, op_schema: OpSchema) -> OutputSharding:
        sharding, op = propagate(self, op_schema), op_schema.op
        if any(argument.kwarg_only and argument.name == "dtype" for argument in op._schema.arguments):
            # Looked up after planning, which registers the ops that are planned through their decomposition.
            info = self.op_to_schema_info.get(op) or op_schema.schema_info or RuntimeSchemaInfo()
            keywords = info.static_kwargkey or []
            if "dtype" not in keywords:
                # This call's plan is stored under the shorter key, which no later call forms.
                self.op_to_schema_info[op] = dataclasses.replace(info, static_kwargkey=[*keywords, "dtype"])
        return sharding

    return propagate_and_extend_key
