from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import ValueType, _StateDictInfo

from dtensor_fixes.patching.effects import note_effect


def drop_keys_not_given(state_dict: dict[str, Any], local_state_dict: dict[str, Any], info: _StateDictInfo) -> None:
    # A key that stays here is loaded from the model, and seems present.
    for missing_key in _keys_to_report(state_dict, local_state_dict, info):
        note_effect("unreported-missing-keys", "set_model_state_dict", f"'{missing_key}' is missing")
        del local_state_dict[missing_key]


def drop_keys_of_other_ranks(
    state_dict: dict[str, Any], local_state_dict: dict[str, Any], info: _StateDictInfo
) -> None:
    # What another rank has passed must not hide a key that rank 0 lacks.
    if dist.get_rank() != 0:
        for model_key in local_state_dict:
            state_dict.pop(model_key, None)
    if dist.get_rank() == 0 and not info.strict and local_state_dict.keys() - state_dict.keys():
        note_effect("unreported-missing-keys", "set_model_state_dict", "keys that rank 0 lacks are reported")


def always() -> bool:
    # Here, strict only drops the local keys that rank 0 lacks, so that
    # load_state_dict sees them as missing.
    return True


def unless_others_wait(original: bool, info: _StateDictInfo) -> bool:
    # The other ranks wait for the broadcast. All raise after it.
    return original and not info.broadcast_from_rank0


def _keys_to_report(given: dict[str, ValueType], own: dict[str, torch.Tensor], info: _StateDictInfo) -> list[str]:
    """The keys of `own` that load_state_dict should find missing.

    A strict load would raise for them, so it spares a weight that is loaded under
    another name, and with ignore_frozen_params a frozen one.
    """
    missing = [key for key in own if key not in given]
    if not info.strict:
        return missing
    loaded = {id(value) for key, value in own.items() if key in given}
    refused = []
    for key in missing:
        value = own[key]
        # A meta tensor is replaced, not filled, so its other names get nothing.
        is_tied_to_loaded = id(value) in loaded and not value.is_meta
        is_frozen = isinstance(value, torch.nn.Parameter) and not value.requires_grad
        if not is_tied_to_loaded and not (is_frozen and info.ignore_frozen_params):
            refused.append(key)
    return refused
