from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor.placement_types import Partial, Replicate

from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import named_arguments, reduced
from dtensor_fixes.sharding.strategies import has_users_strategy


def count_own_shard(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    values, weights, minlength = named_arguments(op, args, kwargs).values()
    is_valid = isinstance(values, DTensor) and values.ndim == 1 and not values.is_floating_point()
    if not is_valid or (weights is not None and not (isinstance(weights, DTensor) and weights.shape == values.shape)):
        return NotImplemented
    mesh, placements = values.device_mesh, reduced(values._spec).placements
    if _are_we_tracing() or has_users_strategy(op) or mesh.get_coordinate() is None or not values.numel():
        return NotImplemented
    # Torch's own errors for a dtype or a minlength, before any collective.
    op(values._local_tensor.new_zeros(1), None if weights is None else weights._local_tensor.new_zeros(1), minlength)
    meet_before_collective("sharded-bincount", str(op), [each._spec for each in (values, weights) if each is not None])

    def across_shards(local: torch.Tensor, reduction: str) -> DTensor:
        terms = [Replicate() if placement.is_replicate() else Partial(reduction) for placement in placements]
        return DTensor.from_local(local, mesh, terms)

    own = values.redistribute(mesh, placements).to_local()
    # The smallest value comes along, so that a negative one is refused on every rank.
    padded = torch.cat([own.long(), own.new_zeros(1, dtype=torch.int64)])
    largest, most_negative = across_shards(torch.stack([padded.max(), -padded.min()]), "max").full_tensor().tolist()
    if most_negative:
        raise RuntimeError(f"sharded-bincount: bincount takes no negative values, but got {-most_negative}.")
    length = max(minlength, largest + 1)
    if weights is None:
        return across_shards(own.bincount(minlength=length), "sum")
    counts = own.bincount(weights.redistribute(mesh, placements).to_local(), length)
    # An empty shard gives integers, whatever the weights.
    return across_shards(counts.to(torch.float32 if weights.dtype == torch.float32 else torch.float64), "sum")
