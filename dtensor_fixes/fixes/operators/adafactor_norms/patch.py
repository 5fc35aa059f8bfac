import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class ReducingBeforeItem(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.item and hasattr(args[0], "full_tensor"):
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
