"""What the families share: questions about sizes that add no guard, and the decorator that makes an override.

A size is unbacked when it depends on data, as the number of rows of `x[mask]` does. The compiler has no example
value for it, so a Python or C++ `if` on such a size cannot be answered.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

Size: TypeAlias = int | torch.SymInt
OpKernel = Callable[..., Any]


class LeftToTorch(Exception):
    """Raised by an override that would have to assume what eager does not require. The original runs in its place."""


def is_unbacked(value: object) -> bool:
    """Whether `value` is an unbacked size, or a tensor or a list that has one."""
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided and not value.is_nested
        return is_dense and any(map(is_unbacked, value.shape))
    if isinstance(value, list | tuple):
        return any(map(is_unbacked, value))
    return isinstance(value, torch.SymInt) and has_free_unbacked_symbols(value)


def is_undecided(condition: bool | torch.SymBool) -> bool:
    """Whether `if condition` would stop the compiler."""
    if not isinstance(condition, torch.SymBool) or not has_free_unbacked_symbols(condition):
        return False
    return not statically_known_true(condition) and not statically_known_true(torch.sym_not(condition))


def may_be_empty(tensor: torch.Tensor) -> bool:
    """Whether only the data can tell if `tensor` has elements."""
    return is_undecided(tensor.numel() == 0)


def defer_check(condition: bool | torch.SymBool, message: str) -> None:
    """Makes an undecided condition a runtime assertion, after which torch takes it as true.

    One that can be decided is left to torch's own check, which has eager's message and type of error.
    """
    if is_undecided(condition):
        torch._check(condition, lambda: message)


def defer_equal_sizes(sizes: Sequence[Size], others: Sequence[Size], message: str) -> None:
    """`defer_check` for two shapes that an op requires to be equal."""
    if len(sizes) == len(others):
        for size, other in zip(sizes, others):
            defer_check(size == other, message)


def can_break_graph() -> bool:
    """Whether Dynamo may answer a guard on an unbacked size by running the op in eager."""
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    translator = getattr(state, "current_tx", None)
    if translator is None:
        return False
    return not translator.one_graph and not torch._dynamo.utils._get_error_on_graph_break()


def may_broadcast(sizes: Sequence[Size], others: Sequence[Size]) -> bool:
    """Whether two sizes may differ at run time and still be valid, because one of them is then 1."""
    return any(
        is_undecided(size == other)
        and not any(statically_known_true(length == 1) for length in (size, other))
        and not all(statically_known_true(length != 1) for length in (size, other))
        for size, other in zip(reversed(sizes), reversed(others))
    )


def assume_no_broadcast(sizes: Sequence[Size], others: Sequence[Size]) -> None:
    """In one graph an unbacked size of 1 does not broadcast, as everywhere in torch. After a graph break it does."""
    if may_broadcast(sizes, others) and can_break_graph():
        raise LeftToTorch


def defer_broadcast(sizes: Sequence[Size], others: Sequence[Size], message: str) -> None:
    """`defer_check` for two shapes that broadcast."""
    assume_no_broadcast(sizes, others)
    for size, other in zip(reversed(sizes), reversed(others)):
        if not statically_known_true(size == 1) and not statically_known_true(other == 1):
            defer_check(size == other, message)


def override(function: OpKernel) -> Callable[[OpKernel], OpKernel]:
    """Turns `function(original, *args)` into a decorator for the kernel `original`.

    The decorated kernel calls `function` only if an argument is unbacked. With static or backed sizes it is `original`,
    and so it is for arguments that `function` does not know.
    """

    @functools.wraps(function)
    def decorate(original: OpKernel) -> OpKernel:
        @functools.wraps(original)
        def kernel(*args: Any, **kwargs: Any) -> Any:
            if is_unbacked((*args, *kwargs.values())) and accepts(function, original, *args, **kwargs):
                with contextlib.suppress(LeftToTorch):
                    return function(original, *args, **kwargs)
            return original(*args, **kwargs)

        return kernel

    return decorate


def accepts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def to_opmath(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` in the precision that eager kernels compute in."""
    return tensor.to(torch._prims_common.get_computation_dtype(tensor.dtype))
