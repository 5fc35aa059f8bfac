import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.coordinates import coordinate_on


def keep_integers_whole(self: Partial, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:  # type: ignore[return]
    # Division would turn an integer into a float, so the first rank keeps the
    # whole value and the others hold zero.
    if not (tensor.is_floating_point() or tensor.is_complex()):
        note_effect(
            "integer-partial", "redistribute", f"Replicate() -> {self!r}: one rank keeps the {tensor.dtype} value whole"
        )
        # No branch on the rank, so that all ranks trace the same graph.
        coordinate = coordinate_on(mesh, mesh_dim)
        rank = tensor.new_full((), coordinate, dtype=torch.int64)
        return tensor.masked_fill(rank != 0, 0)
