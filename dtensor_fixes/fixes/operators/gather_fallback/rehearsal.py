"""Runs a call on fake tensors, so that an invalid one raises before anything is gathered for it."""

import functools
from typing import Any, NamedTuple

import torch
from torch._subclasses import fake_tensor
from torch.distributed._functional_collectives import _are_we_tracing
from torch.utils._python_dispatch import _disable_current_modes


class _Described(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def rehearse(op: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any]) -> object:
    """The fake results, or None if only the data can tell."""
    if _are_we_tracing():
        return None  # the tensors are fake as it is
    return _run_on_fake_tensors(op, tuple(kwargs), *map(_described, (*args, *kwargs.values())))


def _described(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return _Described(argument.shape, argument.stride(), argument.dtype, argument.device)
    return tuple(map(_described, argument)) if isinstance(argument, (list, tuple)) else argument


@functools.lru_cache(maxsize=256, typed=True)
def _run_on_fake_tensors(op: torch._ops.OpOverload, keywords: tuple[str, ...], *arguments: Any) -> object:
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

    cannot_tell = (
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
        fake_tensor.UnsupportedOperatorException,
        GuardOnDataDependentSymNode,
        NotImplementedError,
    )
    with _disable_current_modes(), fake_tensor.FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv()):
        fakes, positional = list(map(_fake_of, arguments)), len(arguments) - len(keywords)
        try:
            return op(*fakes[:positional], **dict(zip(keywords, fakes[positional:])))
        except cannot_tell:
            return None


def _fake_of(argument: Any) -> Any:
    if isinstance(argument, _Described):
        return torch.empty_strided(argument.shape, argument.stride, dtype=argument.dtype, device=argument.device)
    return list(map(_fake_of, argument)) if isinstance(argument, tuple) else argument
