from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, all_gather_tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import _TransformInfo
from torch.distributed.tensor.placement_types import Replicate, _StridedShard

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, local_shape
from dtensor_fixes.sharding.strided_layout import (
    MeshCut,
    has_interleaved_cut,
    has_strided_shard,
    mesh_cuts,
    split_factor_of,
)


def gather_interleaved(
    self: _StridedShard, local_tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, current_logical_shape: list[int]
) -> torch.Tensor:
    """The split has dealt out `ranks * split_factor` chunks in turn, so only the end of a shard can be short."""
    dim, ranks = self.dim % local_tensor.ndim, mesh.size(mesh_dim)
    length, chunks = current_logical_shape[dim], ranks * self.split_factor
    chunk = (length + chunks - 1) // chunks
    padded = pad_tensor(local_tensor, dim, chunk * self.split_factor - local_tensor.size(dim))
    gathered = all_gather_tensor(padded.contiguous(), gather_dim=dim, group=(mesh, mesh_dim))
    if isinstance(gathered, AsyncCollectiveTensor):
        gathered = gathered.wait()
    in_order = gathered.unflatten(dim, (ranks, self.split_factor, chunk)).transpose(dim, dim + 1)
    return in_order.flatten(dim, dim + 2).narrow(dim, 0, length).contiguous()


def plan_by_way_of_replicate(src_spec: DTensorSpec, dst_spec: DTensorSpec) -> Any:
    if _interleaved_dims(src_spec) or _interleaved_dims(dst_spec):
        note_effect("interleaved-layouts", "redistribute", f"{src_spec.placements} becomes {dst_spec.placements}")
        return _plan_for_interleaved(src_spec, dst_spec)


def refuse_checkpoint(self: Any) -> None:
    if _interleaved_dims(self._spec):
        raise NotImplementedError(
            f"interleaved-layouts: a distributed checkpoint of torch 2.9 cannot describe the placements "
            f"{self.placements}. Save full_tensor() and load with distribute_tensor(), or use torch 2.10 or later."
        )


def _interleaved_dims(spec: DTensorSpec) -> list[int]:
    if not has_strided_shard(spec.placements):
        return []
    cuts_by_dim = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    return [dim for dim, cuts in cuts_by_dim.items() if has_interleaved_cut({dim: cuts})]


def _plan_for_interleaved(source: DTensorSpec, target: DTensorSpec) -> list[_TransformInfo]:
    """Undoes the source's cuts of each dimension that changes, from the last to the first, and makes the target's."""
    source_cuts, target_cuts = (mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim) for spec in (source, target))
    changing = []
    for dim in sorted({*source_cuts, *target_cuts}):
        if _with_factors(source_cuts.get(dim, [])) != _with_factors(target_cuts.get(dim, [])):
            _check_can_be_undone(source, dim)
            changing.append(dim)

    plan, current = [], list(source.placements)

    def step(mesh_dim: int, placement: Any) -> None:
        unsharded = [*current[:mesh_dim], Replicate(), *current[mesh_dim + 1 :]]
        logical_shape = local_shape(DTensorSpec(source.mesh, tuple(unsharded), source.tensor_meta))
        plan.append(_TransformInfo(mesh_dim, (current[mesh_dim], placement), logical_shape))
        current[mesh_dim] = placement

    for dim in changing:
        for cut in reversed(source_cuts.get(dim, [])):
            current[cut.mesh_dim] = cut.placement
            step(cut.mesh_dim, Replicate())
    for dim in changing:
        for cut in target_cuts.get(dim, []):
            if current[cut.mesh_dim].is_partial() and isinstance(cut.placement, _StridedShard):
                step(cut.mesh_dim, Replicate())
            step(cut.mesh_dim, cut.placement)
    for mesh_dim, placement in enumerate(target.placements):
        if not placement.is_shard() and current[mesh_dim] != placement:
            step(mesh_dim, placement)
    return plan


def _with_factors(cuts: list[MeshCut]) -> list[tuple[int, int]]:
    """The placements cannot be compared, since a _StridedShard equals a Shard."""
    return [(cut.mesh_dim, split_factor_of(cut.placement)) for cut in cuts]


def _check_can_be_undone(spec: DTensorSpec, dim: int) -> None:
    if dim not in _interleaved_dims(spec) or has_equal_shards(spec, dim):
        return
    if len(mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)[dim]) > 1:
        raise NotImplementedError(
            f"interleaved-layouts: torch 2.9 cannot gather dimension {dim} of a tensor of shape {tuple(spec.shape)} "
            f"with placements {spec.placements}. Pad it so that it divides evenly, or use torch 2.10 or later."
        )
