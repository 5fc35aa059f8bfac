import dataclasses
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrder, TensorMeta
from torch.distributed.tensor.placement_types import Placement, _StridedShard

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import has_strided_shard


def keep_shard_order(
    mesh: DeviceMesh,
    placements: tuple[Placement, ...],
    unflatten_tensor_meta: TensorMeta,
    shard_order: ShardOrder | None,
) -> DTensorSpec:
    # A strided spec has a shard order exactly when the flag is off.
    return DTensorSpec(
        mesh,
        placements,
        tensor_meta=unflatten_tensor_meta,
        shard_order=shard_order,
        use_strided_shard_as_shard_order=None if shard_order is None else False,
    )


def note_kept_order(placements: tuple[Placement, ...], shard_order: ShardOrder | None) -> None:
    if shard_order is not None and has_strided_shard(placements):
        note_effect(
            "strided-graph-boundary", "torch.compile", f"{placements} keeps its order across the edge of a graph"
        )


def match_shard_order(original: DTensor, flatten_spec: Any) -> DTensor:
    return _relabel_strided_tangent(original, shard_order=flatten_spec[2])


def _relabel_strided_tangent(tangent: DTensor, shard_order: ShardOrder | None) -> DTensor:
    """Gives a strided tangent, in place, the shard order that was traced.

    No data moves: the placements alone decide which rows a strided shard holds.
    """
    if any(isinstance(p, _StridedShard) for p in tangent.placements):
        tangent._spec = dataclasses.replace(
            tangent._spec, shard_order=shard_order, use_strided_shard_as_shard_order=shard_order is None
        )
    return tangent
