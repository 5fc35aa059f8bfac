from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import TensorMeta


def take_size_hints(self: Any) -> None:
    # A cost only chooses between plans that give the same result, so it needs
    # neither symbolic arithmetic nor a guard.
    self._meta_for_costs = _with_size_hints(self.dtensor_meta)


def cost_by_size_hints(self: Any) -> TensorMeta:
    return self._meta_for_costs


def _with_size_hints(meta: TensorMeta) -> TensorMeta:
    """`meta` with each backed size replaced by its hint, without a guard."""
    shape = list(meta.shape)
    for dim, size in enumerate(shape):
        if isinstance(size, torch.SymInt):
            # An unbacked size has no hint, and only a SymNode has the attribute.
            hint = getattr(size.node, "hint", None)
            if hint is not None:
                shape[dim] = hint
    return meta._replace(shape=torch.Size(shape))
