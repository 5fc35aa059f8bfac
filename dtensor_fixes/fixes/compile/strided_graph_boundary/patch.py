import dataclasses
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import has_strided_shard


def keep_shard_order(mesh: DeviceMesh, placements: Any, unflatten_tensor_meta: TensorMeta, shard_order: Any) -> Any:
    # A strided spec has a shard order exactly when the flag is off.
    return DTensorSpec(
        mesh,
        placements,
        tensor_meta=unflatten_tensor_meta,
        shard_order=shard_order,
        use_strided_shard_as_shard_order=None if shard_order is None else False,
    )


def note_kept_order(placements: Any, shard_order: Any) -> None:
    if shard_order is not None and has_strided_shard(placements):
        note_effect(
            "strided-graph-boundary", "torch.compile", f"{placements} keeps its order across the edge of a graph"
        )


def match_shard_order(original: DTensor, flatten_spec: Any) -> DTensor:
    return _relabelled(original, shard_order=flatten_spec[2])


def _relabelled(tangent: DTensor, shard_order: Any) -> DTensor:
    """The placements alone decide which rows a strided shard holds."""
    if any(isinstance(p, _StridedShard) for p in tangent.placements):
        tangent._spec = dataclasses.replace(
            tangent._spec, shard_order=shard_order, use_strided_shard_as_shard_order=shard_order is None
        )
    return tangent
