from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.plans import reduced


def reduce_gradient(current_spec: DTensorSpec, target_spec: DTensorSpec, is_backward: bool) -> None:
    # Every term of a pending reduction gets the whole gradient, and the callers label it Replicate.
    if is_backward and any(placement.is_partial() for placement in target_spec.placements):
        for gradient, term in zip(current_spec.placements, target_spec.placements):
            if gradient.is_partial() and term.is_partial():
                note_move(
                    "partial-gradient", "redistribute (backward)", current_spec, target_spec, "an all-reduce is added"
                )
        target_spec = reduced(target_spec)
