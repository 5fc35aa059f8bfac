import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.fixes.views.data_assignment.fully_sharded import (
    assign_to_sharded,
    assign_to_unsharded,
    fsdp_param_of,
    index_parameters,
)
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.plans import replicated_spec_of, with_placements
from dtensor_fixes.sharding.writes import into_placements


def data_property() -> tuple[str, property]:
    return "data", property(get_data, assign_data)


def get_data(self: DTensor) -> DTensor:
    alias = torch.Tensor.data.__get__(self)
    # It counts its writes apart from the tensor. Code that must see them leaves a list on the local tensor.
    if not torch.compiler.is_compiling() and hasattr(self._local_tensor, "_data_aliases"):
        self._local_tensor._data_aliases.append(alias)
    return alias


def assign_data(self: DTensor, new: Any) -> None:
    fsdp_param = fsdp_param_of(self)
    if _changes_no_value(self, new, is_managed=fsdp_param is not None):
        torch.Tensor.data.__set__(self, new)
        return
    if not isinstance(new, DTensor):
        new = _laid_out_like(self._spec, DTensor(new, replicated_spec_of(new, self.device_mesh), requires_grad=False))
    elif fsdp_param is not None:
        new = _laid_out_like(self._spec, new)
    note_move("data-assignment", "Tensor.data", self._spec, new._spec, "the assignment reaches the local tensor")
    if fsdp_param is None:
        torch.Tensor.data.__set__(self, new)
        self._local_tensor, self._spec = new._local_tensor.detach(), new._spec
    elif self is fsdp_param.sharded_param:
        assign_to_sharded(fsdp_param, new)
    else:
        assign_to_unsharded(fsdp_param, new)


def _changes_no_value(tensor: DTensor, new: Any, is_managed: bool) -> bool:
    """True of the tensor's own data, and of a placeholder that stands in until that is put back."""
    if not isinstance(new, torch.Tensor):
        return True  # torch's setter has the error for this
    is_placeholder = new.numel() <= 1 and new.shape != tensor._spec.shape
    if not isinstance(new, DTensor):
        return is_placeholder or _is_same_memory(new, tensor._local_tensor)
    is_own = new._spec == tensor._spec and _is_same_memory(new._local_tensor, tensor._local_tensor)
    return is_own or (is_placeholder and is_managed)


def _is_same_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    is_same_layout = (a.shape, a.stride(), a.storage_offset()) == (b.shape, b.stride(), b.storage_offset())
    return is_same_layout and torch._C._is_alias_of(a, b)


def _laid_out_like(spec: DTensorSpec, new: DTensor) -> DTensor:
    if (new.shape, new.device_mesh) != (spec.shape, spec.mesh):
        raise RuntimeError(
            f"data-assignment: the .data of this DTensor, of shape {tuple(spec.shape)} on {spec.mesh}, cannot become "
            f"a tensor of shape {tuple(new.shape)} on {new.device_mesh}. A plain tensor must hold the whole value; "
            "wrap a shard with DTensor.from_local. To resize a parameter or move it to another mesh, assign a DTensor "
            "before fully_shard."
        )
    if new.placements == spec.placements:
        return new
    target = with_placements(spec.shallow_copy_with_tensor_meta(new._spec.tensor_meta), spec.placements)
    return DTensor(into_placements(new._local_tensor.detach(), new._spec, target), target, requires_grad=False)


def indexing_parameters(method: Callable[..., None]) -> Callable[..., None]:
    """For the methods of FSDPParam that make or adopt a parameter."""

    @functools.wraps(method)
    def run_and_index(self: Any, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        if not torch.compiler.is_compiling():
            index_parameters(self)

    return run_and_index


def padding_shards(get_inputs: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """An assigned shard that is too short is padded for each all-gather, so that it stays the parameter's storage."""

    @functools.wraps(get_inputs)
    def _get_param_all_gather_inputs(fsdp_params: list[Any]) -> Any:
        short = [(fsdp_param, fsdp_param._sharded_param_data) for fsdp_param in fsdp_params if _is_short(fsdp_param)]
        try:
            for fsdp_param, shard in short:
                padding = fsdp_param.padded_sharded_param_size.numel() - shard.numel()
                fsdp_param._sharded_param_data = torch.nn.functional.pad(shard, (0, padding))
            return get_inputs(fsdp_params)
        finally:
            for fsdp_param, shard in short:
                fsdp_param._sharded_param_data = shard

    return _get_param_all_gather_inputs


def _is_short(fsdp_param: Any) -> bool:
    """FSDP itself pads the shards of other dimensions for each all-gather, and so does an extension."""
    shard = fsdp_param._sharded_param_data
    if shard.numel() >= fsdp_param.padded_sharded_param_size.numel():
        return False
    return fsdp_param.fsdp_placement.dim == 0 and not hasattr(shard, "fsdp_pre_all_gather")
