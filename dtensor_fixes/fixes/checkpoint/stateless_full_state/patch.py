from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _PG, _STATE, _StateDictInfo
from torch.utils._pytree import tree_any_only

from dtensor_fixes.patching.effects import note_effect

# The other keys of an optimizer state dict start with "state" or "param_groups".
_LOAD_ERROR = "load_error"


def keep_error_for_broadcast(
    original: Callable[[], None],
    optim: torch.optim.Optimizer,
    optimizers: tuple[torch.optim.Optimizer, ...],
    optim_state_dict: dict[str, Any],
    info: _StateDictInfo,
) -> None:
    try:
        original()
    except Exception as error:
        if not _raises_on_every_rank(optimizers[: optimizers.index(optim) + 1], info):
            raise
        # The other ranks wait for the broadcast, which brings them the error.
        optim_state_dict = {_LOAD_ERROR: error}


def load_without_state(
    optim: torch.optim.Optimizer,
    optim_state_dict: dict[str, Any],
    local_state_dict: dict[str, Any],
    device: torch.device | None,
) -> None:
    # An optimizer such as plain SGD has no state tensors.
    device = _device_of_parameters(optim)
    # Left under the saved groups, its own would hide that the two differ.
    optim_state_dict = _with_groups_like(local_state_dict.pop(_PG), optim_state_dict)


def load_without_state_if_no_device(
    optim: torch.optim.Optimizer,
    optim_state_dict: dict[str, Any],
    local_state_dict: dict[str, Any],
    device: torch.device | None,
) -> None:
    if device is None:
        device = _device_of_parameters(optim)
        # Left under the saved groups, its own would hide that the two differ.
        optim_state_dict = _with_groups_like(local_state_dict.pop(_PG), optim_state_dict)


def make_room_for_error(flatten_local_osd: dict[str, Any]) -> None:
    # A rank only receives the keys that it has.
    flatten_local_osd[_LOAD_ERROR] = None


def raise_broadcast_error(flatten_local_osd: dict[str, Any], flatten_osd: dict[str, Any]) -> None:
    load_error = flatten_local_osd.pop(_LOAD_ERROR) or flatten_osd.get(_LOAD_ERROR)
    if load_error is not None:
        raise load_error


def complete_state_dict(
    optim: torch.optim.Optimizer,
    optim_state_dict: dict[str, Any],
    local_state_dict: dict[str, Any],
    info: _StateDictInfo,
) -> None:
    if _PG not in optim_state_dict:
        raise RuntimeError(
            "stateless-full-state: This rank has no optimizer state dict to load. "
            "Pass it on every rank, or on rank 0 with broadcast_from_rank0=True."
        )
    if _PG not in local_state_dict:  # It has no state.
        _check_names(optim, optim_state_dict[_PG], info)
    # Flattening drops an empty dict.
    optim_state_dict.setdefault(_STATE, {})


def _check_names(optim: torch.optim.Optimizer, saved_groups: list[dict[str, Any]], info: _StateDictInfo) -> None:
    """load_state_dict only counts the parameters. Those of another pipeline stage, say, may be as many."""
    for own_group, saved_group in zip(optim.param_groups, saved_groups):
        own_names = {name for param in own_group[_PARAMS] for name in info.fqn_param_mapping[param]}
        for name in saved_group.get(_PARAMS, ()):
            if isinstance(name, str) and name not in own_names:
                raise ValueError(
                    f"stateless-full-state: A saved parameter group has '{name}', but the optimizer's does not. "
                    "Create the optimizer with the parameter groups that it was saved with."
                )


def _raises_on_every_rank(optimizers: tuple[torch.optim.Optimizer, ...], info: _StateDictInfo) -> bool:
    """If all of them have state, only rank 0 raises, and programs rely on trying another state dict there alone."""
    if info.fsdp_modules or not info.broadcast_from_rank0:
        return False
    for optim in optimizers:
        if not tree_any_only(torch.Tensor, lambda tensor: tensor.dim() > 0, optim.state_dict()):
            return True
    return False


def _device_of_parameters(optim: torch.optim.Optimizer) -> torch.device:
    note_effect("stateless-full-state", "set_optimizer_state_dict", "the device is that of the parameters")
    for group in optim.param_groups:
        if group[_PARAMS]:
            return group[_PARAMS][0].device
    return torch.device("cpu")


def _with_groups_like(local_groups: list[dict[str, Any]], saved: dict[str, Any]) -> dict[str, Any]:
    """Picks the saved groups by their parameters' names. Failing that, they stay as they are."""
    unmatched = list(saved.get(_PG, ()))
    matched = []
    for local_group in local_groups:
        saved_names = [set(group[_PARAMS]) for group in unmatched]
        if set(local_group[_PARAMS]) not in saved_names:
            return saved
        matched.append(unmatched.pop(saved_names.index(set(local_group[_PARAMS]))))
    return {**saved, _PG: matched}
