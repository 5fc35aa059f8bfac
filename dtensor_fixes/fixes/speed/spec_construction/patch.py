from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta
from torch.distributed.tensor.placement_types import Shard, _StridedShard

# By each Shard's dimension, and the type of other placements, which may hold tensors.
_default_orders: dict[tuple[int | type, ...], tuple[ShardOrderEntry, ...]] = {}


def set_default_order(self: Any) -> None:
    # The default order is valid by construction, so it needs no verifying.
    object.__setattr__(self, "shard_order", _default_order(self))


def set_first_value(self: Any, attr: str, value: Any) -> None:
    # A spec that is still being made has no hash to go stale. Of its fields,
    # only a given order and an unusual kind of metadata need checking.
    needs_check = value is not None and attr in ("shard_order", "tensor_meta") and type(value) is not TensorMeta
    if not needs_check and not hasattr(self, "_hash"):
        super(DTensorSpec, self).__setattr__(attr, value)
        return


def _default_order(spec: DTensorSpec) -> tuple[ShardOrderEntry, ...]:
    """`compute_default_shard_order` of the spec's placements, with a cache."""
    if type(spec) is not DTensorSpec or torch.compiler.is_dynamo_compiling():
        return spec.compute_default_shard_order(spec.placements)
    key = tuple([placement.dim if type(placement) is Shard else type(placement) for placement in spec.placements])
    if key in _default_orders:
        # Dynamo would guard on two specs sharing an entry.
        return tuple(map(ShardOrderEntry._make, _default_orders[key]))
    order = spec.compute_default_shard_order(spec.placements)
    # The key lacks the dimension of any other kind of shard.
    if not any(isinstance(kind, type) and issubclass(kind, Shard | _StridedShard) for kind in key):
        _default_orders[key] = order
    return order
