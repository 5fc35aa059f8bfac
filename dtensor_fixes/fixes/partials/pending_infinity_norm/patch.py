from typing import Any

from dtensor_fixes.fixes.partials.pending_total_norm.patch import all_reduced, is_pending
from dtensor_fixes.patching.effects import note_effect


def reduce_infinity_norm(total_norm: Any) -> None:
    # Clipping needs it reduced in any case, and then one rank can log it alone.
    if is_pending(total_norm):
        note_effect("pending-infinity-norm", "clip_grad_norm_", "the norm is returned all-reduced")
        total_norm = all_reduced(total_norm)
