from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _PG, _STATE, _get_fqns, _StateDictInfo

from dtensor_fixes.patching.effects import note_effect


def name_numbered_state(
    model: torch.nn.Module,
    optim: torch.optim.Optimizer,
    optimizers: tuple[torch.optim.Optimizer, ...],
    optim_state_dict: dict[str, Any],
    info: _StateDictInfo,
) -> None:
    # Optimizer.state_dict() numbers the parameters, but full state is distributed by name.
    if info.full_state_dict and not info.fsdp_modules and _has_numbered_state(optim_state_dict):
        _check_numbers_fit(optim_state_dict, optimizers)
        optim_state_dict = _with_names(optim_state_dict, model, optim)


def drop_replaced_state(optim_state_dict: dict[str, Any]) -> None:
    # A parameter that is still numbered has no saved state. Its local state
    # would stay in the optimizer under its name, and be saved in its place.
    listed = {key for group in optim_state_dict.get(_PG, ()) for key in group.get(_PARAMS, ())}
    if _STATE in optim_state_dict and any(isinstance(key, int) for key in listed):
        optim_state_dict[_STATE] = {key: state for key, state in optim_state_dict[_STATE].items() if key in listed}


def _has_numbered_state(saved: dict[str, Any]) -> bool:
    return any(isinstance(key, int) for key in saved[_STATE])


def _check_numbers_fit(saved: dict[str, Any], optimizers: tuple[torch.optim.Optimizer, ...]) -> None:
    saved_sizes = [len(group[_PARAMS]) for group in saved[_PG]]
    own_sizes = [[len(group[_PARAMS]) for group in optim.param_groups] for optim in optimizers]
    if own_sizes != [saved_sizes]:
        raise ValueError(
            "numbered-full-state: A state dict that numbers its parameters only loads into one optimizer whose "
            f"parameter groups have the same sizes, {saved_sizes}, but got {own_sizes}. "
            "Save it with get_optimizer_state_dict, which names them."
        )


def _with_names(saved: dict[str, Any], model: torch.nn.Module, optim: torch.optim.Optimizer) -> dict[str, Any]:
    note_effect("numbered-full-state", "set_optimizer_state_dict", "the state is matched by position")
    model_keys = {param: key for key, param in model.named_parameters()}
    names = {}
    for saved_group, own_group in zip(saved[_PG], optim.param_groups):
        for number, param in zip(saved_group[_PARAMS], own_group[_PARAMS]):
            # Under its name, a parameter with no saved state would keep its local state.
            if saved[_STATE].get(number):
                [names[number]] = _get_fqns(model, model_keys[param])
    state = {name: saved[_STATE][number] for number, name in names.items()}
    groups = [{**group, _PARAMS: [names.get(number, number) for number in group[_PARAMS]]} for group in saved[_PG]]
    return {**saved, _STATE: state, _PG: groups}
