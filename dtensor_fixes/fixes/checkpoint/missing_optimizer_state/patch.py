import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _PG, _StateDictInfo

from dtensor_fixes.patching.effects import note_effect


def restore_empty_state(state_dict: dict[str, Any]) -> None:
    # dcp_to_torch_save drops an empty "state", and the rest would pass for a
    # flattened state dict in which every setting is missing.
    if _PG in state_dict:
        state_dict = {"state": {}, **state_dict}


def skip_flattened_state(
    next_iteration: Callable[[], None],
    optim: torch.optim.Optimizer,
    param: torch.Tensor,
    fqn: str,
    state_dict: dict[str, Any],
    info: _StateDictInfo,
) -> None:
    if not optim.state[param]:
        next_iteration()
    if not _has_flattened_state(state_dict, fqn, optim.state[param]):
        _refuse_if_strict(f"state for parameter '{fqn}'", info)
        next_iteration()


def prefer_saved_parameter(
    first_param_fqn: str, pg_state: list[dict[str, Any]], param_group: dict[str, Any], state_dict: dict[str, Any]
) -> None:
    # The settings are saved under each parameter, but the first may be new.
    for group_fqn in pg_state[-1][_PARAMS]:
        if any(f"{_PG}.{group_fqn}.{setting}" in state_dict for setting in param_group):
            if group_fqn != first_param_fqn:
                note_effect("missing-optimizer-state", "set_optimizer_state_dict", f"'{first_param_fqn}' is new")
            first_param_fqn = group_fqn
            break


def skip_flattened_setting(
    next_iteration: Callable[[], None],
    first_param_fqn: str,
    k: str,
    pg_state: list[dict[str, Any]],
    param_group: dict[str, Any],
    state_dict: dict[str, Any],
    info: _StateDictInfo,
) -> None:
    if f"{_PG}.{first_param_fqn}.{k}" not in state_dict:
        _refuse_if_strict(f"setting '{k}' for the group of parameter '{first_param_fqn}'", info)
        pg_state[-1][k] = param_group[k]
        next_iteration()


def take_state_if_saved(
    original: Callable[[], None], fqn: str, optim_state_dict: dict[str, Any], info: _StateDictInfo
) -> None:
    if fqn in optim_state_dict["state"]:
        original()
    else:
        _refuse_if_strict(f"state for parameter '{fqn}'", info)


def settle_unmatched_groups(
    optim: torch.optim.Optimizer, optim_state_dict: dict[str, Any], pg_state: list[dict[str, Any]], info: _StateDictInfo
) -> None:
    # Optimizer.load_state_dict replaces each group whole, so a group that no
    # saved one was mapped to would lose its settings.
    for own_group, group_to_load in zip(optim.param_groups, pg_state):
        if group_to_load.keys() == {_PARAMS}:
            note_effect("missing-optimizer-state", "set_optimizer_state_dict", "a group matches no saved group")
            fqns = group_to_load[_PARAMS]
            # A full state dict is laid over the optimizer's own state, where such a group stays as it is.
            is_laid_over = info.full_state_dict and any(optim.state.values())
            saved_settings = {} if is_laid_over else _saved_settings(fqns, optim_state_dict)
            group_to_load.update(saved_settings or own_group, params=fqns)


def _saved_settings(fqns: list[str], optim_state_dict: dict[str, Any]) -> dict[str, Any]:
    """Those of the first parameter that was saved. A group that has been split since is mapped to its last part."""
    for fqn in fqns:
        for group in optim_state_dict[_PG]:
            if fqn in group[_PARAMS]:
                # The parts must not share a learning rate that is a tensor.
                return {name: copy.deepcopy(value) for name, value in group.items() if name != "param_names"}
    return {}


def _has_flattened_state(flattened: dict[str, Any], fqn: str, own_state: dict[str, Any]) -> bool:
    prefix = f"state.{fqn}."
    # The search through all keys is only for state that is nested or missing.
    return any(f"{prefix}{name}" in flattened for name in own_state) or any(key.startswith(prefix) for key in flattened)


def _refuse_if_strict(what: str, info: _StateDictInfo) -> None:
    note_effect("missing-optimizer-state", "set_optimizer_state_dict", f"there is no {what}")
    if info.strict:
        raise RuntimeError(
            f"missing-optimizer-state: Missing optimizer {what} in checkpoint. "
            "Pass StateDictOptions(strict=False) to load the rest."
        )
