"""What the recording's hooks need, so that neither the job nor Dynamo sees them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.utils._python_dispatch import _disable_current_modes

from dtensor_fixes.patching.torch_state import keep_dynamo_out


def eager_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """Does nothing in code that Dynamo traces, so it adds neither a node nor a graph break. Elsewhere it runs as is."""

    def hook(*args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return None
        # What `torch.compiler.disable` does. That would import Dynamo, and call a function that `same_init` listens to.
        callback = set_eval_frame(None)
        try:
            return function(*args)
        finally:
            set_eval_frame(callback)

    keep_dynamo_out(hook)
    return hook


@contextlib.contextmanager
def calling_before(owner: object, name: str, listener: Callable[..., object]) -> Iterator[None]:
    """`listener` gets the first argument of each call of a function of torch's."""
    original, hook = getattr(owner, name), eager_only(listener)

    @functools.wraps(original)
    def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
        if is_listening:
            hook(first)
        return original(first, *args, **kwargs)

    is_listening = True
    keep_dynamo_out(wrapper)
    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        is_listening = False
        if getattr(owner, name) is wrapper:  # Or someone has wrapped it in turn, and relies on it.
            setattr(owner, name, original)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """The user's modes, such as those that count operations or set the default device, see nothing in this block."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.no_grad():
        yield
