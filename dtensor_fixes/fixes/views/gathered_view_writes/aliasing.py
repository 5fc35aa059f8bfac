"""Ops such as `reshape`, which give a view or a copy according to the strides.

They are decomposed before they reach DTensor, except in inference mode. There they go by the local tensor's strides.
"""

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo
from torch.utils._python_dispatch import _disable_current_modes

_MAY_COPY = ("aten::contiguous", "aten::flatten", "aten::ravel", "aten::reshape", "aten::reshape_as")


def copies_a_plain_tensor(op: torch._ops.OpOverload, op_info: OpInfo) -> bool:
    if op._schema.name not in _MAY_COPY or not all(isinstance(size, int) for size in op_info.flat_args_schema[0].shape):
        return False
    with _disable_current_modes():
        args = [_on_meta(arg) if isinstance(arg, DTensorSpec) else arg for arg in op_info.flat_args_schema]
        return not torch._C._is_alias_of(op(*args, **op_info.local_kwargs), args[0])


def _on_meta(spec: DTensorSpec) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.stride, dtype=spec.tensor_meta.dtype, device="meta")


def laid_out_as_reported(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    """With the order of dimensions that the spec's strides have, and a gap wherever those have one.

    A gather returns `x.t()` in a contiguous tensor. Its `reshape(-1)` would be a view, where that of `x.t()` is not.
    """
    dims = sorted((dim for dim, size in enumerate(spec.shape) if size > 1), key=lambda dim: spec.stride[dim])
    strides, local_end, global_end = list(local.stride()), 1, 1
    for dim in dims:
        strides[dim] = local_end + (spec.stride[dim] != global_end)
        local_end, global_end = strides[dim] * max(local.size(dim), 1), spec.stride[dim] * spec.shape[dim]
    if tuple(strides) == local.stride():
        return local
    return local.new_empty_strided(local.shape, strides).copy_(local)
