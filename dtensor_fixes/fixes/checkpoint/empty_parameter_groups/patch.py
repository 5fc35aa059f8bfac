from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import _PARAMS, _PG

from dtensor_fixes.patching.effects import note_effect

ParamGroups = list[dict[str, Any]]


def match_empty_groups(
    optim: torch.optim.Optimizer, optim_state_dict: dict[str, Any], pg_mapping: dict[int, int], pg_state: ParamGroups
) -> None:
    # Empty groups have no parameters to be matched by, so they go by order.
    saved_empty_groups = _saved_empty_groups(optim.param_groups, optim_state_dict[_PG], pg_mapping)
    for group_index, optim_group in enumerate(optim.param_groups):
        if not optim_group[_PARAMS]:
            note_effect("empty-parameter-groups", "set_optimizer_state_dict", "empty groups are matched in order")
            settings = saved_empty_groups.pop(0) if saved_empty_groups else optim_group
            pg_state[group_index].update(settings, params=[])


def keep_empty_group(next_iteration: Callable[[], None], param_group: dict[str, Any], pg_state: ParamGroups) -> None:
    # Settings are saved under the names of a group's parameters, so an empty
    # group has none saved, and keeps its own.
    if not param_group[_PARAMS]:
        note_effect("empty-parameter-groups", "set_optimizer_state_dict", "an empty group keeps its settings")
        pg_state[-1].update(param_group, params=[])
        next_iteration()


def _saved_empty_groups(own: ParamGroups, saved: ParamGroups, pg_mapping: dict[int, int]) -> ParamGroups:
    """The saved groups without parameters that belong to one optimizer.

    `pg_mapping` maps the id of a saved group to its index in `own`.
    """
    if len(saved) > len(own):
        # The groups of several optimizers follow each other. The first that was
        # matched by its parameters shows where those of this optimizer start.
        matched = [i for i, group in enumerate(saved) if id(group) in pg_mapping]
        if not matched:
            return []
        first = matched[0]
        start = max(first - pg_mapping[id(saved[first])], 0)
        saved = saved[start : start + len(own)]
    return [group for group in saved if not group[_PARAMS]]
