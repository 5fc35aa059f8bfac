from typing import Any

import torch
from torch.distributed._composable_state import _module_state_mapping
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.sharding.effects import note_move


def data_property() -> tuple[str, property]:
    return "data", property(torch.Tensor.data.__get__, assign_data)


def assign_data(self: DTensor, new: Any) -> None:
    if not isinstance(new, DTensor):
        raise RuntimeError(
            f"The .data of a DTensor must be a DTensor, not {type(new).__name__}. Use distribute_tensor."
        )
    if new._spec == self._spec and _is_same_memory(new._local_tensor, self._local_tensor):
        return
    managers = _fsdp_params_of(self) if isinstance(self, torch.nn.Parameter) else []
    if managers and (new.shape, new.device_mesh, new.placements) != (self.shape, self.device_mesh, self.placements):
        raise RuntimeError(
            f"fully_shard has laid this parameter out as {tuple(self.shape)} with {self.placements}, so its .data "
            f"cannot become {tuple(new.shape)} with {new.placements}. Redistribute the new value, or assign it earlier."
        )
    if any(manager.sharded_state.name != "SHARDED" for manager in managers):
        raise RuntimeError("This parameter's module is unsharded. Call reshard() on it before assigning to .data.")
    note_move("data-assignment", "Tensor.data", self._spec, new._spec, "the assignment reaches the local tensor")
    torch.Tensor.data.__set__(self, new)
    local = new._local_tensor.detach()
    self._local_tensor, self._spec = local.contiguous() if managers else local, new._spec
    for manager in managers:
        manager.reset_sharded_param()  # it gathers from a flat alias of the old local tensor


def _is_same_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch._C._is_alias_of(a, b) and (a.storage_offset(), a.stride()) == (b.storage_offset(), b.stride())


def _fsdp_params_of(parameter: DTensor) -> list[Any]:
    groups: set[Any] = set()
    for reference in list(_module_state_mapping.values()):
        state = reference()
        # A module has several groups from 2.12, and then refuses to give just one.
        groups.update(getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)])
    return [each for group in groups if group for each in group.fsdp_params if each.sharded_param is parameter]
