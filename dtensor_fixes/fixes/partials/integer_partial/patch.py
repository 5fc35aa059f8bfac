import functools
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import on_first_rank

Partition = Callable[[Partial, torch.Tensor, DeviceMesh, int], torch.Tensor]


def keep_integers_whole(partition: Partition) -> Partition:
    @functools.wraps(partition)
    def partition_exactly(self: Partial, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
        if self.reduce_op != "sum" or tensor.is_floating_point() or tensor.is_complex():
            return partition(self, tensor, mesh, mesh_dim)
        note_effect(
            "integer-partial", "redistribute", f"Replicate() -> {self!r}: one rank keeps the {tensor.dtype} value whole"
        )
        return on_first_rank(tensor, mesh, mesh_dim)

    return partition_exactly
