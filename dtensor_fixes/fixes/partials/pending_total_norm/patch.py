from typing import Any

from dtensor_fixes.patching.effects import note_effect


def reduce_total_norm(total_norm: Any) -> None:
    # Clipping needs it reduced in any case, and then one rank can log it alone.
    if any(placement.is_partial() for placement in getattr(total_norm, "placements", ())):
        from torch.distributed.tensor import Replicate

        note_effect("pending-total-norm", "clip_grad_norm_", "the norm is returned all-reduced")
        total_norm = total_norm.redistribute(placements=[Replicate()] * total_norm.device_mesh.ndim)
