from collections.abc import Callable
from typing import Any

import torch
from torch.distributed._state_dict_utils import (
    OBJ_PATH,
    _broadcast_state_dict,
    _distribute_state_dict,
    _set_element,
    _TensorInfo,
)

from dtensor_fixes.patching.effects import note_effect

# No entry of a flattened optimizer state dict has this key, since those start with "state" or "param_groups".
_SAVED_ONLY = "saved_only"


def or_was_saved(original: bool, fqn: str, optim_state_dict: dict[str, Any], info: Any) -> bool:
    return original or _has_saved_state(fqn, optim_state_dict, info)


def take_saved_state(
    state_dict: dict[str, Any], state: dict[str, Any], pg_state: list[dict[str, Any]], info: Any
) -> None:
    # Where the optimizer has no state for a parameter, only the saved keys can tell its names.
    for saved_fqn, saved_state in _saved_state_by_fqn(state_dict, pg_state, info).items():
        if not state.get(saved_fqn):
            note_effect("frozen-parameter-state", "set_optimizer_state_dict", f"the state of '{saved_fqn}' is loaded")
            state[saved_fqn] = saved_state


def distribute_saved_only_entries(
    original: Callable[[], None],
    flatten_osd: dict[str, Any],
    osd_mapping: dict[str, OBJ_PATH],
    flatten_local_osd: dict[str, Any],
    local_osd_mapping: dict[str, OBJ_PATH],
    device: torch.device,
    info: Any,
) -> None:
    # Only rank 0 may know which entries the optimizer lacks. Their description travels with the others.
    held_back, flatten_osd[_SAVED_ONLY] = _hold_back_saved_only(flatten_osd, osd_mapping, flatten_local_osd, info)
    flatten_local_osd[_SAVED_ONLY] = None
    original()
    del flatten_osd[_SAVED_ONLY]
    saved_only = flatten_local_osd.pop(_SAVED_ONLY)
    flatten_local_osd.update(_distributed_saved_only(saved_only, held_back, device, info))
    local_osd_mapping.update({key: path for key, (path, _) in saved_only.items()})


def _has_saved_state(fqn: str, optim_state_dict: dict[str, Any], info: Any) -> bool:
    # FlatParameter FSDP maps the state onto its flat parameters by rules of its own.
    if info.fsdp_modules or fqn not in optim_state_dict["state"]:
        return False
    note_effect("frozen-parameter-state", "set_optimizer_state_dict", f"the state of '{fqn}' is loaded")
    return True


def _saved_state_by_fqn(flattened: dict[str, Any], groups: list[dict[str, Any]], info: Any) -> dict[str, Any]:
    """`{"a.weight": {"step": 1}}` for `{"state.a.weight.step": 1}`."""
    by_fqn: dict[str, Any] = {}
    if info.fsdp_modules:
        return by_fqn
    fqns = {fqn for group in groups for fqn in group["params"]}
    for key, value in flattened.items():
        section, *parts = key.split(".")
        if section != "state":
            continue
        for length in range(1, len(parts)):
            fqn = ".".join(parts[:length])
            if fqn in fqns:
                _set_element(by_fqn, (fqn, *parts[length:]), value)
                break
    return by_fqn


def _hold_back_saved_only(
    saved: dict[str, Any], paths: dict[str, OBJ_PATH], local: dict[str, Any], info: Any
) -> tuple[dict[str, torch.Tensor], dict[str, tuple[OBJ_PATH, Any]]]:
    """Takes what `local` lacks out of `saved`. Returns the tensors, and each entry's path with its value or size."""
    tensors, description = {}, {}
    for key, path in paths.items():
        if key in local:
            continue
        if path[0] == "state" and path[1] not in info.fqn_param_mapping:
            continue
        value = saved.pop(key)
        if isinstance(value, torch.Tensor) and value.dim() > 0:
            tensors[key] = value
            value = _TensorInfo(value.size(), value.dtype)
        elif isinstance(value, torch.Tensor):
            value = value.cpu()
        description[key] = (path, value)
    return tensors, description


def _distributed_saved_only(
    description: dict[str, tuple[OBJ_PATH, Any]], tensors: dict[str, torch.Tensor], device: torch.device, info: Any
) -> dict[str, Any]:
    values, targets = {}, {}
    for key, (path, value) in description.items():
        if not isinstance(value, _TensorInfo):
            values[key] = value
        elif path[0] != "state":
            targets[key] = torch.empty(value.size, dtype=value.dtype, device=device)
        else:
            param = info.fqn_param_mapping[path[1]]
            if value.size == param.size():
                targets[key] = torch.empty_like(param, dtype=value.dtype)
            else:
                targets[key] = param.new_empty(value.size, dtype=value.dtype)  # such as Adafactor's factors
    if targets and info.broadcast_from_rank0:
        _broadcast_state_dict(tensors, targets, device=device)
    elif targets:
        _distribute_state_dict(tensors, targets, device=device)
    return {**values, **targets}
