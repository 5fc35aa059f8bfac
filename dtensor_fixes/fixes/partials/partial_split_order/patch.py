import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.partials import is_masked, pending_reduction


def split_after_reducing(plan: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    @functools.wraps(plan)
    def plan_with_splits_last(src_spec: DTensorSpec, dst_spec: DTensorSpec, *args: Any, **kwargs: Any) -> list[Any]:
        steps = plan(src_spec, dst_spec, *args, **kwargs)
        pending = set(filter(None, map(pending_reduction, src_spec.placements)))
        # Dividing into terms commutes with every other reduction. Masking indices commutes with none.
        if "product" not in pending and not (pending and any(map(is_masked, dst_spec.placements))):
            return steps
        if any(map(_splits_into_terms, steps[:-1])):
            note_move(
                "partial-split-order", "redistribute", src_spec, dst_spec, "reduced before it is split into terms"
            )
        last_steps = {step.mesh_dim: step for step in steps}
        # In place, because the list may know the tensor's global shape.
        steps.sort(key=lambda step: step is last_steps[step.mesh_dim] and _splits_into_terms(step))
        return steps

    return plan_with_splits_last


def _splits_into_terms(step: Any) -> bool:
    source, target = step.src_dst_placements
    return source.is_replicate() and target.is_partial()
