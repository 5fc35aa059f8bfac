"""A stage's parameters under FSDP, which swaps the sharded ones for unsharded ones and back."""

from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule


def fsdp_param_groups(module: FSDPModule) -> list[Any]:
    state = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return state._fsdp_param_groups
    # Before torch 2.12 a module has one group or none.
    return [state._fsdp_param_group] if state._fsdp_param_group else []


def resting_parameters(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Includes the sharded parameters, which FSDP hides while a module is unsharded."""
    params = list(module.parameters())
    for submodule in module.modules():
        if isinstance(submodule, FSDPModule):
            for group in fsdp_param_groups(submodule):
                params += [fsdp_param.sharded_param for fsdp_param in group.fsdp_params]
    return list(dict.fromkeys(params))
