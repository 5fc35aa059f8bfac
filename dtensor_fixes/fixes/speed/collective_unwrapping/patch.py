from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

_LEAF_TYPES = (torch.Tensor, int, float, type(None))


def unwrap_flat_args(original: Any, args: Any, unwrap: Callable[..., torch.Tensor]) -> Any:
    return _unwrap_if_flat(args, unwrap) or original


def skip_absent_kwargs(original: Any, kwargs: Any) -> Any:
    return original if kwargs else kwargs


def _unwrap_if_flat(args: Sequence[Any], unwrap: Callable[..., torch.Tensor]) -> list[Any]:
    """Nothing if there may be a container among them."""
    if not all(isinstance(arg, _LEAF_TYPES) for arg in args):
        return []
    return [unwrap(arg) if isinstance(arg, AsyncCollectiveTensor) else arg for arg in args]
