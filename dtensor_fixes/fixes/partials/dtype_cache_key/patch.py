import dataclasses

import torch
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo


def with_dtype_keyword(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    keywords = info.static_kwargkey or []
    if "dtype" in keywords or not any(each.kwarg_only and each.name == "dtype" for each in op._schema.arguments):
        return info
    return dataclasses.replace(info, static_kwargkey=[*keywords, "dtype"])


def with_all_arguments(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    return dataclasses.replace(info, static_argnum=min(info.static_argnum, 1))
