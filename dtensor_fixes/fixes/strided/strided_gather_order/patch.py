from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import _TransformInfo
from torch.distributed.tensor.placement_types import Placement, Replicate

from dtensor_fixes.geometry import Integer, shard_size
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.strided_layout import MeshCut, cuts_at, has_interleaved_cut, has_strided_shard, mesh_cuts

CutsByDim = dict[int, list[MeshCut]]


def follow_cut_order(src_spec: DTensorSpec, dst_spec: DTensorSpec) -> list[_TransformInfo]:  # type: ignore[return]
    if has_strided_shard((*src_spec.placements, *dst_spec.placements)):
        src_cuts = mesh_cuts(src_spec.placements, src_spec.mesh.shape, src_spec.ndim)
        dst_cuts = mesh_cuts(dst_spec.placements, src_spec.mesh.shape, src_spec.ndim)
        # Interleaved rows have no order to follow.
        if not has_interleaved_cut(src_cuts) and not has_interleaved_cut(dst_cuts):
            plan = _plan_in_cut_order(src_spec, dst_spec, src_cuts, dst_cuts)
            if plan:
                note_move(
                    "strided-gather-order", "redistribute", src_spec, dst_spec, "planned in the order of the cuts"
                )
            return plan


def _plan_in_cut_order(
    src_spec: DTensorSpec, dst_spec: DTensorSpec, source: CutsByDim, target: CutsByDim
) -> list[_TransformInfo]:
    """Undo the source's cuts from the last one back to those that the target shares, then make the target's."""
    shared = {dim: _count_shared_cuts(cuts, target.get(dim, [])) for dim, cuts in source.items()}
    held = {dim: list(cuts) for dim, cuts in source.items()}
    current = list(src_spec.placements)
    plan = []

    def step(mesh_dim: int, before: Placement, after: Placement) -> None:
        if before != after:
            plan.append(_TransformInfo(mesh_dim, (before, after), _shape_after_cuts(src_spec, held)))
        current[mesh_dim] = after

    for dim, cuts in held.items():
        while len(cuts) > shared[dim]:
            mesh_dim, shard = cuts.pop()
            step(mesh_dim, shard, Replicate())
    for dim, cuts in target.items():
        for cut in cuts[shared.get(dim, 0) :]:
            step(cut.mesh_dim, current[cut.mesh_dim], cut.placement)
            held.setdefault(dim, []).append(cut)
    for mesh_dim, placement in enumerate(dst_spec.placements):
        if not placement.is_shard():
            step(mesh_dim, current[mesh_dim], placement)
    return plan


def _count_shared_cuts(source: list[MeshCut], target: list[MeshCut]) -> int:
    # In this release a _StridedShard equals a Shard, and op strategies write one for the other to mean "unchanged".
    if {cut.mesh_dim for cut in source} == {cut.mesh_dim for cut in target}:
        return len(source)
    differing = (position for position, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)
    return next(differing, min(len(source), len(target)))


def _shape_after_cuts(spec: DTensorSpec, cuts: CutsByDim) -> list[Integer]:
    mesh_shape, coordinate = spec.mesh.shape, spec.mesh.get_coordinate()
    assert coordinate is not None, "only ranks of the mesh plan a redistribution"
    return [shard_size(size, cuts_at(cuts.get(dim, []), mesh_shape, coordinate)) for dim, size in enumerate(spec.shape)]
