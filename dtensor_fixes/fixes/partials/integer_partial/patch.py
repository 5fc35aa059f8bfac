import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import on_first_rank


def keep_integers_whole(self: Partial, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:  # type: ignore[return]
    # Division would turn an integer into a float, and lose digits.
    if not (tensor.is_floating_point() or tensor.is_complex()):
        note_effect(
            "integer-partial", "redistribute", f"Replicate() -> {self!r}: one rank keeps the {tensor.dtype} value whole"
        )
        return on_first_rank(tensor, mesh, mesh_dim)
