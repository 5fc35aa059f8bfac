from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect

ParamGroups = list[dict[str, Any]]


def match_empty_groups(
    optim: torch.optim.Optimizer, optim_state_dict: dict[str, Any], pg_mapping: dict[int, int], pg_state: ParamGroups
) -> None:
    saved_empty_groups = _saved_empty_groups(optim.param_groups, optim_state_dict["param_groups"], pg_mapping)
    for group_index, optim_group in enumerate(optim.param_groups):
        if not optim_group["params"]:
            note_effect("empty-parameter-groups", "set_optimizer_state_dict", "empty groups are matched in order")
            settings = saved_empty_groups.pop(0) if saved_empty_groups else optim_group
            pg_state[group_index].update(settings, params=[])


def keep_empty_group(next_iteration: Callable[[], None], param_group: dict[str, Any], pg_state: ParamGroups) -> None:
    # Settings are saved under the names of a group's parameters, so those of an empty group are not.
    if not param_group["params"]:
        note_effect("empty-parameter-groups", "set_optimizer_state_dict", "an empty group keeps its settings")
        pg_state[-1].update(param_group, params=[])
        next_iteration()


def _saved_empty_groups(own: ParamGroups, saved: ParamGroups, own_index_by_id: dict[int, int]) -> ParamGroups:
    if len(saved) > len(own):
        # The groups of several optimizers follow each other. One that has parameters shows where this one's start.
        starts = [
            index - own_index_by_id[id(group)] for index, group in enumerate(saved) if id(group) in own_index_by_id
        ]
        if not starts:
            return []
        start = max(starts[0], 0)
        saved = saved[start : start + len(own)]
    return [group for group in saved if not group["params"]]
