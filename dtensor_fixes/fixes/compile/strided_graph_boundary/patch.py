import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import has_strided_shard


def keeping_shard_order(original: Callable[..., DTensor]) -> Callable[..., DTensor]:
    @functools.wraps(original)
    def __tensor_unflatten__(inner_tensors: Any, flatten_spec: Any, outer_size: Any, outer_stride: Any) -> DTensor:
        if flatten_spec is None or not has_strided_shard(flatten_spec[0]):
            return original(inner_tensors, flatten_spec, outer_size, outer_stride)
        placements, meta, shard_order, requires_grad = flatten_spec
        tensor = original(inner_tensors, (placements, meta, None, requires_grad), outer_size, outer_stride)
        if shard_order is not None:
            note_effect(
                "strided-graph-boundary", "torch.compile", f"{placements} keeps its order across the edge of a graph"
            )
        tensor._spec = _with_shard_order(tensor._spec, shard_order)
        return tensor

    return __tensor_unflatten__


def matching_shard_order(original: Callable[..., DTensor | None]) -> Callable[..., DTensor | None]:
    @functools.wraps(original)
    def __coerce_same_metadata_as_tangent__(
        self: DTensor, flatten_spec: Any, expected_type: type | None = None
    ) -> DTensor | None:
        tangent = original(self, flatten_spec, expected_type)
        placements, _, shard_order, _ = flatten_spec
        if tangent is not None and has_strided_shard(placements):
            # The tangent is a new DTensor, and the placements alone decide which rows it holds.
            tangent._spec = _with_shard_order(tangent._spec, shard_order)
        return tangent

    return __coerce_same_metadata_as_tangent__


def _with_shard_order(spec: DTensorSpec, shard_order: Any) -> DTensorSpec:
    # A strided spec has a shard order exactly when the flag is off, so the flag need not be flattened with it.
    return dataclasses.replace(spec, shard_order=shard_order, use_strided_shard_as_shard_order=shard_order is None)
