"""Ops such as `reshape`, which give a view or a copy according to the strides.

They are decomposed before they reach DTensor, except in inference mode. There they go by the local tensor's strides.
"""

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema
from torch.utils._python_dispatch import _disable_current_modes

_MAY_COPY = ("aten::contiguous", "aten::flatten", "aten::ravel", "aten::reshape", "aten::reshape_as")


def copies_a_plain_tensor(schema: OpSchema) -> bool:
    op, arguments = schema.op, schema.args_schema
    if op._schema.name not in _MAY_COPY or not all(isinstance(size, int) for size in arguments[0].shape):
        return False
    with _disable_current_modes():
        args = [_on_meta(arg) if isinstance(arg, DTensorSpec) else arg for arg in arguments]
        return not torch._C._is_alias_of(op(*args, **schema.kwargs_schema), args[0])


def _on_meta(spec: DTensorSpec) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.stride, dtype=spec.tensor_meta.dtype, device="meta")
