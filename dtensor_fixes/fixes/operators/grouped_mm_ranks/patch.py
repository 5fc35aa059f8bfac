from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import Integer
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.shard_sizes import local_shape


def first_shard_by_placements(
    mesh: DeviceMesh, meta: TensorMeta, placements: tuple[Placement, ...], local_shape: object
) -> None:
    local_shape = _shape_of_first_shard(DTensorSpec(mesh, placements, meta))


def first_shard_by_spec(spec: DTensorSpec, local_shape: object) -> None:
    local_shape = _shape_of_first_shard(spec)


def _shape_of_first_shard(spec: DTensorSpec) -> list[Integer]:
    """All ranks must choose one plan. If the whole and its first chunk are aligned, so is the shorter last one."""
    first = local_shape(spec, [0] * spec.mesh.ndim)
    if _are_concrete_and_differ(first, local_shape(spec)):
        note_if_sharded("grouped-mm-ranks", "aten._grouped_mm.default", range(3), "planned for the first rank's shard")
    return first


def _are_concrete_and_differ(first: list[Integer], own: list[Integer]) -> bool:
    return all(isinstance(size, int) for size in (*first, *own)) and first != own
