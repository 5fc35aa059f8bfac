import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.misdescribed import (
    is_misdescribed,
    misdescribed_mesh_dim,
    note_existing_parameters,
    note_parameter,
)
from dtensor_fixes.sharding.plans import contiguous_spec, replicated_spec_of, with_placement, with_placements
from dtensor_fixes.sharding.shard_sizes import local_shape
from dtensor_fixes.sharding.strided_layout import along_dim, has_strided_shard

_MISDESCRIBED = (
    "fully_shard has cut an interleaved dimension of a weight of shape {shape} again, and the placements {placements} "
    "do not say which rows each rank now holds. Training and full state dicts work, but distributed checkpoints are "
    "refused. Pass a shard_placement_fn that picks another dimension."
)


def noting_misdescribed_layouts(original: Callable[..., None]) -> Callable[..., None]:
    note_existing_parameters.cache_clear()  # `original` may have run unwatched until now.

    @functools.wraps(original)
    def _init_sharded_param(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if note_parameter(self):
            warnings.warn(_describe_misdescribed(self.sharded_param), stacklevel=2)

    return _init_sharded_param


def refuse_misdescribed_layout(self: DTensor) -> None:
    if is_misdescribed(self._spec):
        note_effect("fsdp-over-interleaved", "checkpoint", f"{self.placements} is refused")
        raise NotImplementedError(f"fsdp-over-interleaved: {_describe_misdescribed(self)}")


def redistribute_in_two_steps(local_tensor: torch.Tensor, current_spec: DTensorSpec, target_spec: DTensorSpec) -> Any:
    if _moves_misdescribed_cut(current_spec, target_spec) and current_spec.mesh.get_coordinate() is not None:
        note_move("fsdp-over-interleaved", "redistribute", current_spec, target_spec, "FSDP's cut is made last")
        return _by_way_of_tp_shard(local_tensor, current_spec, target_spec)


def distribute_in_two_steps(
    tensor: torch.Tensor, device_mesh: DeviceMesh, placements: Sequence[Placement], src_data_rank: int | None
) -> Any:
    if has_strided_shard(placements[1:]) and is_misdescribed(_spec_for(tensor, device_mesh, placements)):
        return _cut_as_fsdp_does(tensor, _spec_for(tensor, device_mesh, placements), src_data_rank)


def cut_broadcast_tensor(
    next_iteration: Callable[[], None], local_state_dict: dict[str, Any], key: str, local_state: Any, full_tensor: Any
) -> None:
    if isinstance(local_state, DTensor) and is_misdescribed(local_state._spec):
        local_state_dict[key] = _loaded_into(local_state, _cut_as_fsdp_does(full_tensor, local_state._spec, None))
        next_iteration()


def _moves_misdescribed_cut(current: DTensorSpec, target: DTensorSpec) -> bool:
    before, after = misdescribed_mesh_dim(current), misdescribed_mesh_dim(target)
    if before is None or after is None:
        return before != after
    return current.placements != target.placements


def _by_way_of_tp_shard(local: torch.Tensor, current: DTensorSpec, target: DTensorSpec) -> torch.Tensor:
    """FSDP's cut is a plain chunk of the rows that TP has left on the rank."""
    spec = current if is_misdescribed(current) else target
    mesh_dim = misdescribed_mesh_dim(spec)
    assert mesh_dim is not None, "only a layout that has one is noted"
    tp_spec = with_placement(spec, mesh_dim, Replicate())
    tp_shard = contiguous_spec(spec.mesh, [Replicate()] * spec.mesh.ndim, local_shape(tp_spec), local.dtype)
    chunk = with_placement(tp_shard, mesh_dim, Shard(spec.placements[mesh_dim].dim))
    if spec is current:
        return redistribute_local_tensor(redistribute_local_tensor(local, chunk, tp_shard), tp_spec, target)
    return redistribute_local_tensor(redistribute_local_tensor(local, current, tp_spec), tp_shard, chunk)


def _spec_for(tensor: torch.Tensor, mesh: DeviceMesh, placements: Sequence[Placement]) -> DTensorSpec:
    """A spec refuses a negative dimension."""
    from_the_front = list(placements)
    for mesh_dim, placement in enumerate(placements):
        if isinstance(placement, (Shard, _StridedShard)) and placement.dim < 0:
            from_the_front[mesh_dim] = along_dim(placement, placement.dim + tensor.ndim)
    return with_placements(replicated_spec_of(tensor, mesh), from_the_front)


def _cut_as_fsdp_does(whole: torch.Tensor, spec: DTensorSpec, src_data_rank: int | None) -> DTensor:
    # A broadcast overwrites its argument.
    replica = distribute_tensor(whole.detach().clone(), spec.mesh, src_data_rank=src_data_rank)
    return replica.redistribute(placements=spec.placements).requires_grad_(whole.requires_grad)


def _loaded_into(target: DTensor, values: DTensor) -> DTensor:
    if target.is_meta:
        return values
    with torch.no_grad():
        target.to_local().copy_(values.to_local())
    return target


def _describe_misdescribed(tensor: DTensor) -> str:
    return _MISDESCRIBED.format(shape=tuple(tensor.shape), placements=tensor.placements)
