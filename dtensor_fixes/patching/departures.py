"""Records the effects of compile-time wrappers that cannot do so themselves, since they live in a plain library."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.patching.record import Entry, Patch

Function = Callable[..., Any]


class _Handover(NamedTuple):
    """A call that a wrapper made of the function that it wraps."""

    arguments: list[Any]
    assertions_before: int


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # For each wrapper that is running, from the outermost.
        self.handovers: list[list[_Handover]] = []


def noting_departures(fix_id: str, patch: Patch, decorate: Callable[[Function], Function]) -> Function:
    """A wrapper has an effect if it adds a runtime assertion, or does anything but hand its arguments on once."""
    name = " or ".join(patch.ops) if isinstance(patch, Entry) else patch.target.partition(":")[2]

    def decorate_and_watch(stock: Function) -> Function:
        this_thread = _ThisThread()

        @functools.wraps(stock)
        def watched_stock(*args: Any, **kwargs: Any) -> Any:
            if this_thread.handovers:
                this_thread.handovers[-1].append(_Handover([*args, *kwargs.values()], _count_assertions(args)))
            return stock(*args, **kwargs)

        wrapper = decorate(watched_stock)

        @functools.wraps(wrapper)
        def watched_wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = [*args, *kwargs.values()]
            if _is_static(arguments):
                return wrapper(*args, **kwargs)
            assertions = _count_assertions(args)
            handovers: list[_Handover] = []
            this_thread.handovers.append(handovers)
            try:
                return wrapper(*args, **kwargs)
            finally:
                this_thread.handovers.pop()
                if detail := _departure(arguments, assertions, handovers):
                    # Dynamo's variable for a function has that function as its value.
                    note_effect(fix_id, getattr(getattr(args[0], "value", None), "__name__", name), detail)

        return watched_wrapper

    return decorate_and_watch


def _departure(arguments: list[Any], assertions: int, handovers: list[_Handover]) -> str | None:
    if len(handovers) != 1 or not all(map(_is_as_good, arguments, handovers[0].arguments)):
        return "traced in another way, which puts no guard on a symbolic size"
    if handovers[0].assertions_before > assertions:
        return "a condition on a symbolic size is checked at run time"
    return None


def _is_as_good(given: Any, passed: Any) -> bool:
    if isinstance(given, torch.Tensor) and isinstance(passed, torch.Tensor):
        return str(given.shape) == str(passed.shape)  # `==` would guard.
    return given is passed or repr(given) == repr(passed)


def _is_static(arguments: Sequence[Any]) -> bool:
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    sizes = [size for tensor in tensors if not tensor.is_nested for size in tensor.shape]
    return bool(tensors) and not any(isinstance(each, torch.SymInt) for each in [*arguments, *sizes])


def _count_assertions(args: Sequence[Any]) -> int:
    context = torch._guards.TracingContext.try_get()
    modes = [
        *(getattr(each, "fake_mode", None) for each in args if isinstance(each, torch.Tensor)),
        context and context.fake_mode,
    ]
    return next((mode.shape_env.num_deferred_runtime_asserts for mode in modes if mode and mode.shape_env), 0)
