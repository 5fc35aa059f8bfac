"""What the families share: questions about sizes that add no guard, and the decorator that makes an override.

A size is unbacked when it depends on data, as the number of rows of `x[mask]` does. The compiler has no example
value for it, so a Python or C++ `if` on such a size cannot be answered.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

Size: TypeAlias = int | torch.SymInt
OpKernel = Callable[..., Any]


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


def defer_broadcast(sizes: Sequence[Size], others: Sequence[Size], message: str) -> None:
    """`defer_check` for two shapes that broadcast. As everywhere in torch, an unbacked size of 1 does not."""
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
