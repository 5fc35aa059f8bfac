import math
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Placement, Replicate, Shard, _StridedShard

from dtensor_fixes.geometry import cut_order, is_known
from dtensor_fixes.patching.effects import note_effect


def cut_uneven_dims_last(
    original: Callable[[], None],
    tensor: torch.Tensor,
    local_tensor: torch.Tensor,
    device_mesh: DeviceMesh,
    placements: list[Placement],
    src_data_rank: int | None,
) -> None:
    # Under FSDP + TP the later mesh dim cuts first, which for an uneven size gives
    # other rows than the loop would. Replicate over those mesh dims, and cut below.
    deferred = _cuts_out_of_order(placements, device_mesh, tensor.shape)
    if deferred:
        note_effect("strided-distribute-order", "distribute_tensor", f"{placements}: cut as fully_shard cuts")
    placements = [Replicate() if i in deferred else p for i, p in enumerate(placements)]
    if deferred and src_data_rank is not None:
        local_tensor = local_tensor.clone()  # a broadcast overwrites its argument
    original()
    for i, p in deferred.items():
        local_tensor = Shard(p.dim)._shard_tensor(local_tensor, device_mesh, i, None)
        placements[i] = p


def _cuts_out_of_order(placements: list[Placement], mesh: DeviceMesh, shape: torch.Size) -> dict[int, Placement]:
    """The shards of uneven dims that are not cut left to right, in cutting order."""
    cuts = {}
    for dim, size in enumerate(shape):
        spellings = (dim, dim - len(shape))
        mesh_dims = [i for i, p in enumerate(placements) if getattr(p, "dim", None) in spellings]
        chunks = [mesh.size(i) for i in mesh_dims]
        factors = [getattr(placements[i], "split_factor", 1) for i in mesh_dims]
        order = cut_order(chunks, factors) or []
        if order == sorted(order) or is_known(size % math.prod(chunks) == 0):
            continue
        for k in order:
            if isinstance(placements[mesh_dims[k]], _StridedShard):
                cuts[mesh_dims[k]] = _StridedShard(dim, split_factor=factors[k])
            else:
                cuts[mesh_dims[k]] = Shard(dim)
    return cuts
