from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry
from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

from dtensor_fixes.geometry import depends_on_data
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.strided_layout import has_interleaved_cut, mesh_cuts, order_sensitive_cuts


def make_order_explicit(src_spec: DTensorSpec, dst_spec: DTensorSpec) -> None:
    # A view clears use_strided_shard_as_shard_order, so go by the placements.
    if _nests_strided_shard(src_spec, dst_spec):
        # Whether stock's plan would have come out wrong, or is even run, is not known here.
        if _stock_may_misread(src_spec) or _stock_may_misread(dst_spec):
            note_move("strided-redistribute-order", "redistribute", src_spec, dst_spec, "precaution: in cut order")
        src_spec = _with_shard_order(src_spec)
        dst_spec = _with_shard_order(dst_spec)


def _nests_strided_shard(src: DTensorSpec, dst: DTensorSpec) -> bool:
    """Whether two mesh dims shard a strided tensor dim, before or after."""
    placements = [*enumerate(src.placements), *enumerate(dst.placements)]
    for mesh_dim, strided in placements:
        if isinstance(strided, _StridedShard):
            others = [p for i, p in placements if i != mesh_dim]
            if any(getattr(p, "dim", None) == strided.dim for p in others):
                return True
    return False


def _with_shard_order(spec: DTensorSpec) -> DTensorSpec:
    """The same layout, with a _StridedShard only where rows interleave."""
    if spec.shard_order and not spec.is_default_device_order(spec.shard_order):
        return spec  # Its order is already explicit.
    placements = list(spec.placements)
    order: list[ShardOrderEntry] = []
    for entry in spec.compute_default_shard_order(spec.placements):
        factors = [getattr(placements[i], "split_factor", 1) for i in entry.mesh_dims]
        if any(map(depends_on_data, factors)):
            order.append(entry)  # Such a factor cannot be compared with mesh sizes.
            continue
        # Decode each tensor dim alone, since another may really interleave.
        alone = [Replicate()] * spec.mesh.ndim
        for i in entry.mesh_dims:
            alone[i] = placements[i]
        decoded = spec._maybe_convert_StridedShard_to_shard_order(alone, spec.mesh)
        if decoded is not None:
            for i in entry.mesh_dims:
                placements[i] = Shard(entry.tensor_dim)
        order += decoded or [entry]
    return DTensorSpec(spec.mesh, placements, spec.tensor_meta, tuple(order), use_strided_shard_as_shard_order=False)


def _stock_may_misread(spec: DTensorSpec) -> bool:
    """With the flag, stock finds no order in interleaved rows. Without, it cuts from left to right."""
    if spec.use_strided_shard_as_shard_order:
        return has_interleaved_cut(mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim))
    is_symbolic = not all(isinstance(size, int) for size in spec.shape)  # Asking whether it divides would guard.
    return is_symbolic or bool(order_sensitive_cuts(spec.placements, spec.mesh.shape, spec.shape))
