from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Placement, Replicate

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import along_dim, order_sensitive_cuts


def cut_uneven_dims_last(
    original: Callable[[], None],
    local_tensor: torch.Tensor,
    device_mesh: DeviceMesh,
    placements: list[Placement],
    src_data_rank: int | None,
) -> None:
    # Under FSDP + TP the later mesh dimension cuts first. Where that gives other rows, replicate now and cut below.
    deferred_cuts = order_sensitive_cuts(placements, device_mesh.shape, local_tensor.shape)
    if deferred_cuts:
        note_effect(
            "strided-distribute-order", "distribute_tensor", f"{placements}: cut as fully_shard cuts, after a broadcast"
        )
    requested_placements = list(placements)
    for cut in deferred_cuts:
        placements[cut.mesh_dim] = Replicate()
    if deferred_cuts and src_data_rank is not None:
        # A broadcast, unlike the scatter that it stands in for, overwrites its argument.
        local_tensor = local_tensor.clone()
    original()
    for mesh_dim, shard in deferred_cuts:
        local_tensor = shard._shard_tensor(local_tensor, device_mesh, mesh_dim, src_data_rank=None)
        placements[mesh_dim] = along_dim(requested_placements[mesh_dim], shard.dim)
