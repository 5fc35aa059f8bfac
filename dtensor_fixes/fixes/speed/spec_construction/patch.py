from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

# By the type and the dimension of each placement. The placements themselves can hold tensors, such as a mask.
_default_orders: dict[tuple[Any, ...], Any] = {}


def set_default_order(self: Any) -> None:
    # The default order is valid by construction, so it needs no verifying.
    object.__setattr__(self, "shard_order", _default_order(self.placements))


def set_first_value(self: Any, attr: str, value: Any) -> None:
    # A spec that is still being made has no hash to go stale. Of its fields,
    # only a given order and an unusual kind of metadata need checking.
    needs_check = value is not None and attr in ("shard_order", "tensor_meta") and type(value) is not TensorMeta
    if not needs_check and not hasattr(self, "_hash"):
        super(DTensorSpec, self).__setattr__(attr, value)
        return


def _default_order(placements: tuple[Any, ...]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return DTensorSpec.compute_default_shard_order(placements)
    key = tuple([(type(placement), getattr(placement, "dim", None)) for placement in placements])
    if key not in _default_orders:
        _default_orders[key] = DTensorSpec.compute_default_shard_order(placements)
    return _default_orders[key]
