import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.geometry import is_known
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.paired_shards import shards_hold_whole_blocks
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim

_SCALED_BLOCK = 128


def cuts_through_block(plan: Plan, mesh_dim: int) -> bool:
    """Scales of 8 bits are left alone: each rank swizzles its own, so their DTensor is no guide to what they mean."""
    for matrix, scale in zip(plan.used[:2], plan.used[2:4]):
        dim = sharded_dim(matrix, mesh_dim)
        if dim is None or matrix.mesh.size(mesh_dim) == 1:
            continue
        if scale.ndim != 2 or scale.tensor_meta.dtype != torch.float32:
            continue
        is_by_blocks = not is_known(scale.shape[dim] == 1) and not is_known(scale.shape[dim] == matrix.shape[dim])
        if is_by_blocks and not shards_hold_whole_blocks(matrix, scale, dim, _SCALED_BLOCK):
            return True
    return False


def replicated_on_whole_mesh(mesh: DeviceMesh, op_schema: OpSchema) -> tuple[Replicate, ...]:
    return _placements_of_single_scale(mesh, op_schema)


def _placements_of_single_scale(mesh: DeviceMesh, op_schema: OpSchema) -> tuple[Replicate, ...]:
    if _has_later_partial(op_schema.args_schema[2:4]):
        note_effect("scaled-mm-scales", op_schema.op, "a scale is reduced over every mesh dimension")
    return (Replicate(),) * mesh.ndim


def _has_later_partial(scales: tuple[OpStrategy, ...]) -> bool:
    specs = [scale.strategies[0].output_spec for scale in scales]
    return any(placement.is_partial() for spec in specs for placement in spec.placements[1:])


def scales_by_term(plan: Plan, mesh_dim: int) -> bool:
    return any(scale.placements[mesh_dim].is_partial() for scale in plan.used[2:4])
