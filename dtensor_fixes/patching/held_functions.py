"""Reaches the functions that torch holds where they cannot be rebound.

From 2.10 the C++ dispatcher looks up some methods at the first op that needs them, and keeps them for good. If that op
ran on stock, a patch of the attribute would never be called, so the function itself is made to forward.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from dtensor_fixes.patching.torch_state import keep_dynamo_out

HELD_BY_CPP = frozenset(
    f"torch.distributed.tensor._dispatch:OpDispatcher.{name}"
    for name in ("_dispatch_fast_path_python_tail", "_dispatch_get_local_results_slow_path", "wrap")
)


def copy_of(function: FunctionType) -> FunctionType:
    """It goes on doing what `function` does now."""
    code = function.__code__
    if code.co_freevars or code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise TypeError(f"{function.__qualname__} has a closure or more than plain parameters, so it cannot forward")
    copy = FunctionType(code, function.__globals__, None, function.__defaults__)
    copy.__qualname__, copy.__annotations__ = function.__qualname__, function.__annotations__
    return copy


def redirect(function: FunctionType, to: Callable[..., Any]) -> None:
    """The new code runs with the globals of `function`, so its destination comes as a default."""
    # In this order, since another thread may be about to call it.
    function.__kwdefaults__ = {"forward_to": to}
    function.__code__ = _forwarding_code(function.__code__.co_varnames[: function.__code__.co_argcount])
    keep_dynamo_out(function)


def restore(function: FunctionType, copy: FunctionType) -> None:
    function.__code__ = copy.__code__
    function.__kwdefaults__ = copy.__kwdefaults__


@functools.cache
def _forwarding_code(parameters: tuple[str, ...]) -> CodeType:
    """With `*args` in place of the parameters, each warm in-place op would take about 2% longer."""
    listed = ", ".join(parameters)
    module = compile(f"def forward({listed}, *, forward_to): return forward_to({listed})", "<dtensor_fixes>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
