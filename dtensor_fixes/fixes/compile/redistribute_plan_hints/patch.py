from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import TensorMeta


def take_size_hints(self: Any) -> None:
    # A cost only chooses between plans that give the same result, so it needs
    # neither symbolic arithmetic nor a guard. An unbacked size has no hint.
    shape = list(self.dtensor_meta.shape)
    for dim, size in enumerate(shape):
        if isinstance(size, torch.SymInt) and getattr(size.node, "hint", None) is not None:
            shape[dim] = size.node.hint
    self.meta_for_costs = self.dtensor_meta._replace(shape=torch.Size(shape))


def cost_by_size_hints(self: Any) -> TensorMeta:
    return self.meta_for_costs
