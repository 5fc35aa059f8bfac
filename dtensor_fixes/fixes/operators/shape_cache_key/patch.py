import dataclasses

import torch
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

from dtensor_fixes.sharding.strategies import schema_info_for


def with_sizes_and_modes(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    needed = schema_info_for(op)
    # A tensor is in the key anyway.
    tensors = {each.name for each in op._schema.arguments if "Tensor" in str(each.type)}
    keywords = [*(info.static_kwargkey or ()), *(name for name in needed.static_kwargkey or () if name not in tensors)]
    return dataclasses.replace(
        info,
        static_argnum=min(info.static_argnum, needed.static_argnum),
        static_kwargkey=list(dict.fromkeys(keywords)) or None,
    )
