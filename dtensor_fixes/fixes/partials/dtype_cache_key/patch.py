import dataclasses

import torch
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo


def with_dtype_keyword(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    keywords = info.static_kwargkey or []
    takes_dtype = any(argument.kwarg_only and argument.name == "dtype" for argument in op._schema.arguments)
    if "dtype" in keywords or not takes_dtype:
        return info
    return dataclasses.replace(info, static_kwargkey=[*keywords, "dtype"])


def with_all_arguments(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    return dataclasses.replace(info, static_argnum=min(info.static_argnum, 1))
