import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch.distributed.device_mesh import DeviceMesh, _mesh_resources
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Placement, Replicate

from dtensor_fixes.geometry import divides
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strided_layout import MeshCut, along_dim, has_strided_shard, mesh_cuts


def distributing_in_cut_order(original: Callable[..., DTensor]) -> Callable[..., DTensor]:
    @functools.wraps(original)
    def distribute_tensor(
        tensor: torch.Tensor,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        src_data_rank: int | None = 0,
    ) -> DTensor:
        if placements is not None and has_strided_shard(placements) and not isinstance(tensor, DTensor):
            mesh = device_mesh or _mesh_resources.get_current_mesh()
            is_valid = tensor.is_leaf and len(placements) == mesh.ndim
            if is_valid and (deferred := _order_sensitive_cuts(tensor.shape, mesh.shape, placements)):
                uncut = list(placements)
                for cut in deferred:
                    uncut[cut.mesh_dim] = Replicate()
                if src_data_rank is not None:
                    # A broadcast, unlike the scatter that it stands in for, overwrites its argument.
                    tensor = tensor.detach().clone().requires_grad_(tensor.requires_grad)
                note_effect(
                    "strided-distribute-order",
                    "distribute_tensor",
                    f"{placements}: cut as fully_shard cuts, after a broadcast",
                )
                whole = distribute_tensor(tensor, mesh, uncut, src_data_rank=src_data_rank)
                return _cut_locally(whole, deferred, placements)
        return original(tensor, device_mesh, placements, src_data_rank=src_data_rank)

    return distribute_tensor


def _cut_locally(whole: DTensor, cuts: list[MeshCut], placements: Sequence[Placement]) -> DTensor:
    mesh, local, final = whole.device_mesh, whole._local_tensor.detach(), list(whole.placements)
    for mesh_dim, shard in cuts:
        local = shard._shard_tensor(local, mesh, mesh_dim, src_data_rank=None)
        final[mesh_dim] = along_dim(placements[mesh_dim], shard.dim)
    spec = DTensorSpec(mesh, tuple(final), tensor_meta=whole._spec.tensor_meta)
    return DTensor(local.requires_grad_(whole.requires_grad), spec, requires_grad=whole.requires_grad)


def _order_sensitive_cuts(
    shape: torch.Size, mesh_shape: Sequence[int], placements: Sequence[Placement]
) -> list[MeshCut]:
    """The cuts of those dimensions on which going from left to right can give other rows."""
    sensitive = []
    for dim, cuts in mesh_cuts(placements, mesh_shape, len(shape)).items():
        mesh_dims = [cut.mesh_dim for cut in cuts]
        shards = math.prod(mesh_shape[mesh_dim] for mesh_dim in mesh_dims)
        if mesh_dims != sorted(mesh_dims) and dim < len(shape) and not divides(shards, shape[dim]):
            sensitive += cuts
    return sensitive
