from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _PG, _STATE

from dtensor_fixes.patching.effects import note_effect


def load_without_state(
    optim: torch.optim.Optimizer,
    optim_state_dict: dict[str, Any],
    local_state_dict: dict[str, Any],
    device: torch.device | None,
) -> None:
    # An optimizer such as plain SGD has no state tensors.
    device = _device_of_parameters(optim)
    # Under the saved groups, its own would hide from load_state_dict that the two differ.
    optim_state_dict = _with_names_of(local_state_dict.pop(_PG), optim_state_dict)


def load_without_state_if_no_device(
    optim: torch.optim.Optimizer,
    optim_state_dict: dict[str, Any],
    local_state_dict: dict[str, Any],
    device: torch.device | None,
) -> None:
    if device is None:
        device = _device_of_parameters(optim)
        optim_state_dict = _with_names_of(local_state_dict.pop(_PG), optim_state_dict)


def complete_state_dict(optim_state_dict: dict[str, Any]) -> None:
    if _PG not in optim_state_dict:
        raise RuntimeError(
            "stateless-full-state: This rank has no optimizer state dict to load. "
            "Pass it on every rank, or on rank 0 with broadcast_from_rank0=True."
        )
    # Flattening drops an empty dict.
    optim_state_dict.setdefault(_STATE, {})


def _device_of_parameters(optim: torch.optim.Optimizer) -> torch.device:
    note_effect("stateless-full-state", "set_optimizer_state_dict", "the device is that of the parameters")
    for group in optim.param_groups:
        if group[_PARAMS]:
            return group[_PARAMS][0].device
    return torch.device("cpu")


def _with_names_of(own_groups: list[dict[str, Any]], saved: dict[str, Any]) -> dict[str, Any]:
    """Optimizer.state_dict() numbers the parameters, but state is sharded by their names."""
    if _PG not in saved:
        return saved
    own_names = [name for group in own_groups for name in group[_PARAMS]]
    saved_keys = [key for group in saved[_PG] for key in group[_PARAMS]]
    names = dict(zip(saved_keys, own_names))
    return {
        _STATE: {names[key]: state for key, state in saved[_STATE].items() if key in names},
        _PG: [{**group, _PARAMS: [names.get(key, key) for key in group[_PARAMS]]} for group in saved[_PG]],
    }
