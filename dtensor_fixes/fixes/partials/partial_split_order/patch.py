from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import _TransformInfo
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.partials import is_masked


def split_after_reducing(src_spec: DTensorSpec, dst_spec: DTensorSpec, transform_infos: list[_TransformInfo]) -> None:
    # Replicate -> Partial divides each rank's value, which commutes with every pending
    # reduction but a product. Replicate -> _MaskPartial commutes with none.
    pending = {placement.reduce_op for placement in src_spec.placements if isinstance(placement, Partial)}
    if "product" in pending or (pending and any(is_masked(p) for p in dst_spec.placements)):
        if any(map(_splits_into_terms, transform_infos[:-1])):
            note_move(
                "partial-split-order", "redistribute", src_spec, dst_spec, "reduced before it is split into terms"
            )
        # The sort is stable. It only moves steps that are the last on their mesh dim.
        last_steps = {step.mesh_dim: step for step in transform_infos}
        transform_infos.sort(key=lambda step: step is last_steps[step.mesh_dim] and _splits_into_terms(step))


def _splits_into_terms(step: _TransformInfo) -> bool:
    source, target = step.src_dst_placements
    return source.is_replicate() and target.is_partial()
