from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import _TransformInfo
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.partials import is_masked


def split_after_reducing(src_spec: DTensorSpec, dst_spec: DTensorSpec, transform_infos: list[_TransformInfo]) -> None:
    # Replicate -> Partial divides each rank's value, which commutes with every pending
    # reduction but a product. Replicate -> _MaskPartial commutes with none.
    pending = {p.reduce_op for p in src_spec.placements if isinstance(p, Partial)}
    is_masking = any(is_masked(p) for p in dst_spec.placements)
    if "product" in pending or (pending and is_masking):
        if any(map(_splits_into_terms, transform_infos[:-1])):
            note_move(
                "partial-split-order", "redistribute", src_spec, dst_spec, "reduced before it is split into terms"
            )
        transform_infos = _with_splits_last(transform_infos)


def _with_splits_last(steps: list[_TransformInfo]) -> list[_TransformInfo]:
    """Moves Replicate -> Partial to the end, unless a step on its mesh dim follows."""
    last_steps = {step.mesh_dim: step for step in steps}
    others, splits = [], []
    for step in steps:
        if _splits_into_terms(step) and step is last_steps[step.mesh_dim]:
            splits.append(step)
        else:
            others.append(step)
    return others + splits


def _splits_into_terms(step: _TransformInfo) -> bool:
    source, target = step.src_dst_placements
    return source.is_replicate() and target.is_partial()
