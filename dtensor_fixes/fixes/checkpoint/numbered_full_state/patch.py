from typing import Any

from torch.distributed.checkpoint.state_dict import _PARAMS, _PG, _STATE

from dtensor_fixes.patching.effects import note_effect


def name_numbered_state(optim_state_dict: dict[str, Any], local_state_dict: dict[str, Any]) -> None:
    # Optimizer.state_dict() numbers the parameters, but the local state has names.
    if any(isinstance(key, int) for key in optim_state_dict.get(_STATE, ())):
        optim_state_dict = _with_names(optim_state_dict, local_state_dict[_PG])


def _with_names(saved: dict[str, Any], local_groups: list[dict[str, Any]]) -> dict[str, Any]:
    note_effect("numbered-full-state", "set_optimizer_state_dict", "the state is matched by position")
    names = {}
    for saved_group, local_group in zip(saved[_PG], local_groups):
        for number, name in zip(saved_group[_PARAMS], local_group[_PARAMS]):
            # Under its name, a parameter with no saved state would keep its local state.
            if number in saved[_STATE]:
                names[number] = name
    state = {names.get(number, number): value for number, value in saved[_STATE].items()}
    groups = [{**group, _PARAMS: [names.get(number, number) for number in group[_PARAMS]]} for group in saved[_PG]]
    return {**saved, _STATE: state, _PG: groups}
