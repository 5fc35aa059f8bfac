from typing import Any

from dtensor_fixes.patching.effects import note_effect


def reduce_total_norm(total_norm: Any) -> None:
    # Clipping needs it reduced in any case, and then one rank can log it alone.
    if is_pending(total_norm):
        note_effect("pending-total-norm", "clip_grad_norm_", "the norm is returned all-reduced")
        total_norm = all_reduced(total_norm)


def is_pending(norm: Any) -> bool:
    return any(placement.is_partial() for placement in getattr(norm, "placements", ()))


def all_reduced(norm: Any) -> Any:
    from torch.distributed.tensor import Replicate  # clipping must not be what imports DTensor

    return norm.redistribute(placements=[Replicate()] * norm.device_mesh.ndim)
