import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dtensor_fixes.patching.effects import note_effect


class ReducingBeforeItem(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.item and hasattr(args[0], "full_tensor"):
            if not args[0]._spec.is_replicated():
                note_effect(
                    "adafactor-norms",
                    "Tensor.item",
                    f"a norm with {args[0].placements} is all-reduced before it is read",
                )
            args = (args[0].full_tensor(),)
        return func(*args, **(kwargs or {}))


def reading_whole_norms(step: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(step)
    def adafactor_step(params: list[torch.Tensor], *args: Any, **kwargs: Any) -> None:
        if not any(hasattr(param, "full_tensor") for param in params):
            return step(params, *args, **kwargs)
        with ReducingBeforeItem():
            return step(params, *args, **kwargs)

    return adafactor_step
