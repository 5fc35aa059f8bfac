"""A redistribution gives a local tensor whatever strides its collective leaves, and not those that the spec reports.

Most ops do not care, and laying every result out anew would cost each a copy. So those that do ask for it.
"""

from collections.abc import Callable

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema


def laying_out(arrange: Callable[[torch.Tensor, DTensorSpec], torch.Tensor], count: int = 1) -> Callable[..., None]:
    """The action that passes the first `count` local tensors through `arrange`."""

    def lay_out(op_info: OpInfo, planned: OpSchema, given_args: object) -> None:
        arranged = map(arrange, op_info.local_args[:count], op_info.flat_args_schema)
        op_info.local_args = (*arranged, *op_info.local_args[count:])

    return lay_out


def laid_out_as_reported(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    """With the order of dimensions that the spec's strides have, and a gap wherever those have one.

    A gather returns `x.t()` in a contiguous tensor. Its `reshape(-1)` would be a view, where that of `x.t()` is not.
    """
    if local.stride() == spec.stride or not all(isinstance(size, int) for size in (*spec.shape, *spec.stride)):
        return local  # ordering symbolic strides would put guards on them
    dims = sorted((dim for dim, size in enumerate(spec.shape) if size > 1), key=lambda dim: spec.stride[dim])
    strides, local_end, global_end = list(local.stride()), 1, 1
    for dim in dims:
        strides[dim] = local_end + (spec.stride[dim] != global_end)
        local_end, global_end = strides[dim] * max(local.size(dim), 1), spec.stride[dim] * spec.shape[dim]
    if tuple(strides) == local.stride():
        return local
    return local.new_empty_strided(local.shape, strides).copy_(local)
