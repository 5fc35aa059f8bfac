from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def remember_the_original(self: Any, param: torch.nn.Parameter) -> None:
    # The parameter itself must be freed, and then its id may be used again.
    self._origin = vars(param).setdefault("_fsdp_origin", object())


def find_tied_params(self: Any) -> None:
    self._state_ctx.tied_params = _pairs_of_one_origin(self._state_ctx.all_states)


def _pairs_of_one_origin(states: list[Any]) -> list[tuple[Any, Any]]:
    pairs = []
    first_of: dict[object, Any] = {}
    for state in states:
        if state._fsdp_param_group is None:
            continue
        for fsdp_param in state._fsdp_param_group.fsdp_params:
            first = first_of.setdefault(getattr(fsdp_param, "_origin", fsdp_param), fsdp_param)
            if first is not fsdp_param:
                pairs.append((first, fsdp_param))
    return pairs


def refuse_to_untie(self: Any) -> None:
    if torch.is_grad_enabled():
        for first, second in getattr(self._state_ctx, "tied_params", ()):
            _check_still_tied(first, second)


def _check_still_tied(first: Any, second: Any) -> None:
    if first.sharded_param is second.sharded_param:
        return
    if first.sharded_param.requires_grad or second.sharded_param.requires_grad:
        note_effect("tied-across-units", "forward", "weights that would be trained apart are refused")
        raise ValueError(
            f"tied-across-units: '{first._param_fqn}' and '{second._param_fqn}' were one parameter, but two calls of "
            "fully_shard have made them two, which would be trained apart. Shard their modules in one call, as in "
            "fully_shard([embedding, head]), or leave both to a common parent."
        )
