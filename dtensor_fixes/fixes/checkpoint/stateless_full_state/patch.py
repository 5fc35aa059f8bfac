from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def take_device_of_parameters(optim: torch.optim.Optimizer, device: torch.device | None) -> None:
    if device is None:
        note_effect("stateless-full-state", "set_optimizer_state_dict", "the device is that of the parameters")
        device = _device_of_parameters(optim)


def keep_empty_state(optim_state_dict: dict[str, Any]) -> None:
    optim_state_dict.setdefault("state", {})


def _device_of_parameters(optim: torch.optim.Optimizer) -> torch.device:
    for group in optim.param_groups:
        if group["params"]:
            return group["params"][0].device
    return torch.device("cpu")
