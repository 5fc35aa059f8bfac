"""Meta kernels that learn an op's dtype and layout from torch's own, by running that on a sample of concrete sizes.

Layouts differ by device and release, but not by size. So an override has to know only the result's shape.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_map

from meta_overrides.unbacked import OpKernel, Size

# Far enough from 0 and 1 that sizes such as `u0 // 2 - 1` stay clear of both.
_SAMPLE_SIZE = 16


def empty_like_sample(shape: Sequence[Size], original: OpKernel, *args: Any, **kwargs: Any) -> torch.Tensor:
    """A tensor of `shape` with the dtype and order of strides that the meta kernel `original` gives these arguments.

    Sizes that `original` compares must already be known to be equal, or their samples may differ.
    """
    sample = original(*tree_map(_sample_of, args), **tree_map(_sample_of, kwargs))
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for dim in sorted(range(len(shape)), key=lambda dim: (sample.stride(dim), -dim)):
        strides[dim] = step
        step *= torch.sym_max(shape[dim], 1)
    result = args[0].new_empty_strided(shape, strides, dtype=sample.dtype)
    return result.conj() if sample.is_conj() else result


def _sample_of(value: Any) -> Any:
    if isinstance(value, torch.SymInt):
        expression = value.node.expr
        return int(expression.subs(dict.fromkeys(expression.free_symbols, _SAMPLE_SIZE)))
    if not isinstance(value, torch.Tensor):
        return value
    sizes, strides = list(map(_sample_of, value.shape)), list(map(_sample_of, value.stride()))
    sample = torch.empty_strided(sizes, strides, dtype=value.dtype, device="meta")
    sample = sample.conj() if value.is_conj() else sample
    return FakeTensor(value.fake_mode, sample, value.fake_device) if isinstance(value, FakeTensor) else sample
