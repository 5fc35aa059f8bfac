from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

_LEAF_TYPES = (torch.Tensor, int, float, type(None))


def unwrap_flat_args(
    original: Callable[[], None], args: Sequence[Any], unwrap: Callable[..., torch.Tensor], unwrapped_args: Any
) -> None:
    # Most ops take no container, and a pytree costs more than the op itself.
    if all(isinstance(arg, _LEAF_TYPES) for arg in args):
        unwrapped_args = [unwrap(arg) if isinstance(arg, AsyncCollectiveTensor) else arg for arg in args]
    else:
        original()


def skip_absent_kwargs(original: Any, kwargs: Any) -> Any:
    return original if kwargs else kwargs
