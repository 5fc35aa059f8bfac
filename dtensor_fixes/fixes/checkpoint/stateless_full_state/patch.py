from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._state_dict_utils import _flatten_state_dict
from torch.distributed.checkpoint.state_dict import _PARAMS, _STATE, _StateDictInfo

from dtensor_fixes.patching.effects import note_effect


def take_device_of_parameters(
    optim: torch.optim.Optimizer, state_dict: dict[str, Any], info: _StateDictInfo, device: torch.device | None
) -> None:
    # An optimizer such as plain SGD has no state tensors.
    _check_no_state_is_lost(optim, state_dict, info)
    device = _device_of_parameters(optim)


def take_device_if_unset(
    optim: torch.optim.Optimizer, state_dict: dict[str, Any], info: _StateDictInfo, device: torch.device | None
) -> None:
    if device is None:
        _check_no_state_is_lost(optim, state_dict, info)
        device = _device_of_parameters(optim)


def keep_empty_state(optim_state_dict: dict[str, Any]) -> None:
    # Flattening drops an empty dict.
    optim_state_dict.setdefault(_STATE, {})


def _check_no_state_is_lost(optim: torch.optim.Optimizer, state_dict: dict[str, Any], info: _StateDictInfo) -> None:
    """Saved state is only broadcast and sharded into state that the optimizer has."""
    # Optimizer.state_dict() numbers the parameters.
    names = [name for name in state_dict.get(_STATE, ()) if isinstance(name, int)]
    for group in optim.param_groups:
        for param in group[_PARAMS]:
            if not optim.state.get(param):
                names += info.fqn_param_mapping[param]
    prefixes = tuple(f"{_STATE}.{name}." for name in names)
    saved, _ = _flatten_state_dict(state_dict)
    lost = [key for key in saved if key.startswith(prefixes) and saved[key] is not None]
    if info.broadcast_from_rank0:
        of_rank0 = [lost]
        dist.broadcast_object_list(of_rank0, src=0)
        [lost] = of_rank0
    if lost:
        raise RuntimeError(
            f"stateless-full-state: The optimizer has no state to load '{lost[0]}' into. "
            "Create it with the settings that it was saved with, such as momentum, "
            "and load it while the parameters have no gradients."
        )


def _device_of_parameters(optim: torch.optim.Optimizer) -> torch.device:
    note_effect("stateless-full-state", "set_optimizer_state_dict", "the device is that of the parameters")
    for group in optim.param_groups:
        if group[_PARAMS]:
            return group[_PARAMS][0].device
    return torch.device("cpu")
