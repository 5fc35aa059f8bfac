from typing import Any

import torch
import torch.distributed as dist
from torch.utils.weak import WeakIdKeyDictionary

from dtensor_fixes.fixes.checkpoint.initial_state import dampens_momentum, has_known_initial_state, initial_state
from dtensor_fixes.patching.effects import note_effect

# The tensors that stand in a state dict for state that its optimizer does not have. Older checkpoints lack them.
_initial_state_tensors = WeakIdKeyDictionary()


def add_initial_state(
    optim: torch.optim.Optimizer, optimizers: Any, osd: dict[str, Any], param_pid_mapping: dict[torch.Tensor, int]
) -> None:
    # The optimizer that resumes will ask for the state of every trainable parameter, used so far or not.
    for unused_param, unused_state in _state_of_unused_parameters(optim, optimizers).items():
        osd["state"][param_pid_mapping[unused_param]] = unused_state


def unless_initial_state(original: bool, obj: object) -> bool:
    return original and not _is_initial_state(obj)


def _state_of_unused_parameters(optim: torch.optim.Optimizer, optimizers: Any) -> dict[torch.Tensor, dict[str, Any]]:
    states: dict[torch.Tensor, dict[str, Any]] = {}
    if not has_known_initial_state(optim):
        return states
    for group in optim.param_groups:
        if dampens_momentum(optim, group):
            continue
        for param in group["params"]:
            if _is_unused(param, optimizers) and (state := initial_state(optim, group, param)):
                states[param] = state
                for tensor in state.values():
                    _initial_state_tensors[tensor] = True
    if states:
        note_effect("unused-parameter-state", "get_optimizer_state_dict", f"{len(states)} parameters get initial state")
    return states


def _is_unused(param: torch.Tensor, optimizers: Any) -> bool:
    """Only where nobody else can have its state, which the initial state might displace in a checkpoint."""
    if not param.requires_grad or any(optim.state.get(param) for optim in optimizers):
        return False
    is_sharded = any(not placement.is_replicate() for placement in getattr(param, "placements", ()))
    return is_sharded or not dist.is_initialized() or dist.get_world_size() == 1


def _is_initial_state(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value in _initial_state_tensors
