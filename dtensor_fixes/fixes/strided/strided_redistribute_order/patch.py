from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry
from torch.distributed.tensor.placement_types import Shard, _StridedShard

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.shard_sizes import has_equal_shards
from dtensor_fixes.sharding.strided_layout import has_interleaved_cut, has_strided_shard, mesh_cuts


def make_order_explicit(src_spec: DTensorSpec, dst_spec: DTensorSpec, full_tensor_shape: tuple[int, ...]) -> None:
    # A view clears use_strided_shard_as_shard_order, so only the placements tell in which order the cuts apply.
    if _strided_dim_has_several_cuts(src_spec, dst_spec):
        if _stock_may_misread(src_spec) or _stock_may_misread(dst_spec):
            note_move("strided-redistribute-order", "redistribute", src_spec, dst_spec, "planned in cut order")
        src_spec = _with_explicit_order(src_spec, len(full_tensor_shape))
        dst_spec = _with_explicit_order(dst_spec, len(full_tensor_shape))


def _strided_dim_has_several_cuts(*specs: DTensorSpec) -> bool:
    """Whether order can matter: two mesh dimensions shard a strided tensor dimension, before or after."""
    mesh_dims_of: dict[int, set[int]] = {}
    strided_dims = set()
    for spec in specs:
        for mesh_dim, placement in enumerate(spec.placements):
            if isinstance(placement, (Shard, _StridedShard)):
                mesh_dims_of.setdefault(placement.dim, set()).add(mesh_dim)
            if isinstance(placement, _StridedShard):
                strided_dims.add(placement.dim)
    return any(len(mesh_dims_of[dim]) > 1 for dim in strided_dims)


def _with_explicit_order(spec: DTensorSpec, ndim: int) -> DTensorSpec:
    """The same layout with its order in `shard_order`, and a `_StridedShard` only where rows interleave."""
    has_own_order = spec.shard_order is not None and not DTensorSpec.is_default_device_order(spec.shard_order)
    if has_own_order or not has_strided_shard(spec.placements):
        return spec
    placements, order = list(spec.placements), []
    for dim, cuts in sorted(mesh_cuts(spec.placements, spec.mesh.shape, ndim).items()):
        order.append(ShardOrderEntry(dim, tuple(cut.mesh_dim for cut in cuts)))
        for cut in cuts:
            placements[cut.mesh_dim] = cut.placement
    return DTensorSpec(
        spec.mesh, tuple(placements), spec.tensor_meta, tuple(order), use_strided_shard_as_shard_order=False
    )


def _stock_may_misread(spec: DTensorSpec) -> bool:
    cuts = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    is_symbolic = not all(isinstance(size, int) for size in spec.shape)  # Asking whether it divides would guard.
    return is_symbolic or has_interleaved_cut(cuts) or not all(has_equal_shards(spec, dim) for dim in cuts)
