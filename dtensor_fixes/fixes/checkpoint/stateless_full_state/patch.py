from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _STATE

from dtensor_fixes.patching.effects import note_effect


def take_device_of_parameters(optim: torch.optim.Optimizer, device: torch.device | None) -> None:
    # An optimizer such as plain SGD has no state tensors.
    device = _device_of_parameters(optim)


def take_device_if_unset(optim: torch.optim.Optimizer, device: torch.device | None) -> None:
    if device is None:
        device = _device_of_parameters(optim)


def keep_empty_state(optim_state_dict: dict[str, Any]) -> None:
    # Flattening drops an empty dict.
    optim_state_dict.setdefault(_STATE, {})


def _device_of_parameters(optim: torch.optim.Optimizer) -> torch.device:
    note_effect("stateless-full-state", "set_optimizer_state_dict", "the device is that of the parameters")
    for group in optim.param_groups:
        if group[_PARAMS]:
            return group[_PARAMS][0].device
    return torch.device("cpu")
