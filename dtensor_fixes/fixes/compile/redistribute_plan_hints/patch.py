from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import TensorMeta


def cost_by_size_hints(original: TensorMeta) -> TensorMeta:
    # A cost only chooses between plans that give the same result,
    # so it needs neither symbolic arithmetic nor a guard.
    return _with_size_hints(original)


def _with_size_hints(meta: TensorMeta) -> TensorMeta:
    """An unbacked size has no hint, and stays symbolic."""
    shape: list[Any] = list(meta.shape)
    for dim, size in enumerate(shape):
        if isinstance(size, torch.SymInt) and getattr(size.node, "hint", None) is not None:
            shape[dim] = size.node.hint
    return meta._replace(shape=torch.Size(shape))
