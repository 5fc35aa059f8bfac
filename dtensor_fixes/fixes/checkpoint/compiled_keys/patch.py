import dataclasses
from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import ActivationWrapper
from torch.distributed.checkpoint.default_planner import create_default_local_load_plan
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan

from dtensor_fixes.patching.effects import note_effect


def step_through_wrapper(curr_obj: torch.nn.Module, curr_obj_name: str) -> None:
    # The name has lost the wrapper's prefix, and the wrapper would pass `_orig_mod` off as its own child.
    while curr_obj_name == "_orig_mod" and isinstance(curr_obj, ActivationWrapper):
        note_effect("compiled-keys", "state_dict", "`_orig_mod` is left out below a checkpoint wrapper")
        curr_obj = curr_obj._checkpoint_wrapped_module


def restore_compiled_prefix(module: Any, state_dict: dict[str, Any], prefix: str) -> None:
    # So that load_state_dict takes what get_model_state_dict gives.
    if "_orig_mod" in module._checkpoint_wrapped_module._modules:
        _insert_compiled_prefix(state_dict, f"{prefix}_checkpoint_wrapped_module.")


def _insert_compiled_prefix(state_dict: dict[str, Any], prefix: str) -> None:
    for key in list(state_dict):
        if key.startswith(prefix) and not key.startswith(f"{prefix}_orig_mod."):
            state_dict[f"{prefix}_orig_mod.{key.removeprefix(prefix)}"] = state_dict.pop(key)


def rename_old_model_keys(state_dict: dict[str, Any], info: Any) -> None:
    # Earlier releases kept `_orig_mod` in the keys below a checkpoint wrapper.
    for new_key, old_key in _old_model_keys(state_dict, info).items():
        state_dict[new_key] = state_dict.pop(old_key)


def drop_plain_key(state_dict: dict[str, Any], fqn: str, fqn_with_prefix: str) -> None:
    # With broadcast_from_rank0 only rank 0 renames its keys, but the others may have passed the same ones.
    if fqn != fqn_with_prefix:
        state_dict.pop(fqn, None)


def rename_old_optimizer_keys(state_dict: dict[str, Any], info: Any) -> None:
    state_dict = _with_plain_optimizer_keys(state_dict, info)


def plan_by_saved_keys(state_dict: dict[str, Any], metadata: Metadata, strict: bool) -> Any:
    # Whether a key has `_orig_mod` depends on the release that saved it, and on where the model was compiled.
    if saved_keys := _saved_under_other_keys(state_dict, metadata):
        note_effect("compiled-keys", "checkpoint", f"{len(saved_keys)} keys are matched without `_orig_mod`")
        return _load_plan_by_saved_keys(state_dict, saved_keys, metadata, strict)


def _plain_key(key: str) -> str:
    """`layers.0.weight` for `layers.0._orig_mod.weight`."""
    return ".".join(part for part in key.split(".") if part != "_orig_mod")


def _by_plain_key(keys: Iterable[str]) -> dict[str, str]:
    """Leaves out the keys that differ only in `_orig_mod`, since nothing says which of them is meant."""
    candidates: dict[str, list[str]] = {}
    for key in keys:
        candidates.setdefault(_plain_key(key), []).append(key)
    return {plain: same[0] for plain, same in candidates.items() if len(same) == 1}


def _names_keep_prefix(info: Any) -> bool:
    """They do if some other wrapper hides a compiled module."""
    return any(isinstance(fqn, str) and "_orig_mod." in fqn for fqn in info.fqn_param_mapping)


def _old_model_keys(state_dict: dict[str, Any], info: Any) -> dict[str, str]:
    if _names_keep_prefix(info):
        return {}
    old_keys = {}
    for plain, key in _by_plain_key(state_dict).items():
        if plain != key and (plain in info.fqn_param_mapping or plain.endswith("_extra_state")):
            old_keys[plain] = key
    return old_keys


def _with_plain_optimizer_keys(state_dict: dict[str, Any], info: Any) -> dict[str, Any]:
    if not state_dict or _names_keep_prefix(info):
        return state_dict

    def plain(key: str | int) -> str | int:
        return _plain_key(key) if isinstance(key, str) else key

    if "state" not in state_dict:
        return {_plain_key(key): value for key, value in state_dict.items()}
    if "param_groups" not in state_dict:
        return state_dict  # Torch refuses it.
    # The lists of parameters are loaded as values, so they can be old where the keys of the state are not.
    groups = [{**group, "params": list(map(plain, group["params"]))} for group in state_dict["param_groups"]]
    state = {plain(key): value for key, value in state_dict["state"].items()}
    return {**state_dict, "state": state, "param_groups": groups}


def _saved_under_other_keys(state_dict: dict[str, Any], metadata: Metadata) -> dict[str, str]:
    saved = metadata.state_dict_metadata
    missing = _by_plain_key(key for key in state_dict if isinstance(key, str) and key not in saved)
    if not missing:
        return {}
    unclaimed = _by_plain_key(key for key in saved if isinstance(key, str) and key not in state_dict)
    return {key: unclaimed[plain] for plain, key in missing.items() if plain in unclaimed}


def _load_plan_by_saved_keys(
    state_dict: dict[str, Any], saved_keys: dict[str, str], metadata: Metadata, strict: bool
) -> LoadPlan:
    renamed = {saved_keys.get(key, key): value for key, value in state_dict.items()}
    own_keys = {saved_key: key for key, saved_key in saved_keys.items()}
    items = []
    for item in create_default_local_load_plan(renamed, metadata, strict).items:
        if item.dest_index.fqn in own_keys:
            dest_index = dataclasses.replace(item.dest_index, fqn=own_keys[item.dest_index.fqn])
            item = dataclasses.replace(item, dest_index=dest_index)
        items.append(item)
    return LoadPlan(items)
