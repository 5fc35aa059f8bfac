from typing import Any

import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect


def drop_keys_not_given(state_dict: dict[str, Any], local_state_dict: dict[str, Any], info: Any) -> None:
    # What stays here is loaded from the model itself, and so counts as present.
    for missing_key in _keys_to_report(state_dict, local_state_dict, info):
        note_effect("unreported-missing-keys", "set_model_state_dict", f"'{missing_key}' is missing")
        del local_state_dict[missing_key]


def drop_keys_of_other_ranks(state_dict: dict[str, Any], local_state_dict: dict[str, Any], info: Any) -> None:
    # Only what rank 0 has counts. What another rank has passed would stand in for a key that it lacks.
    if dist.get_rank() != 0:
        for model_key in local_state_dict:
            state_dict.pop(model_key, None)
    if dist.get_rank() == 0 and not info.strict and local_state_dict.keys() - state_dict.keys():
        note_effect("unreported-missing-keys", "set_model_state_dict", "keys that rank 0 lacks are reported")


def always() -> bool:
    return True


def unless_others_wait(original: bool, info: Any) -> bool:
    return original and not info.broadcast_from_rank0


def _keys_to_report(given: dict[str, Any], own: dict[str, Any], info: Any) -> list[str]:
    missing = [key for key in own if key not in given]
    if not info.strict:
        return missing
    loaded = {id(value) for key, value in own.items() if key in given}
    refused = []
    for key in missing:
        value = own[key]
        # A tensor on the meta device is replaced, not filled, so its other names get nothing.
        is_tied_to_loaded = id(value) in loaded and not value.is_meta
        is_frozen = isinstance(value, torch.nn.Parameter) and not value.requires_grad
        if not is_tied_to_loaded and not (is_frozen and info.ignore_frozen_params):
            refused.append(key)
    return refused
