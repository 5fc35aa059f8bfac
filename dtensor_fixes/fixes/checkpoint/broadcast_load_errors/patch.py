from collections.abc import Callable
from typing import Any

from torch.distributed.checkpoint.state_dict import _StateDictInfo

from dtensor_fixes.patching.effects import note_effect

# The other keys of an optimizer state dict start with "state" or "param_groups".
_LOAD_ERROR = "load_error"


def keep_error_for_broadcast(
    original: Callable[[], None], optim_state_dict: dict[str, Any], info: _StateDictInfo
) -> None:
    try:
        original()
    except Exception as error:
        if info.fsdp_modules or not info.broadcast_from_rank0:
            raise
        # The other ranks are about to wait for the broadcast, so it has to run.
        note_effect("broadcast-load-errors", "set_optimizer_state_dict", "every rank raises")
        optim_state_dict = {_LOAD_ERROR: error}


def make_room_for_error(flatten_local_osd: dict[str, Any]) -> None:
    # A rank only receives the keys that it has.
    flatten_local_osd[_LOAD_ERROR] = None


def raise_broadcast_error(flatten_local_osd: dict[str, Any], flatten_osd: dict[str, Any]) -> None:
    load_error = flatten_local_osd.pop(_LOAD_ERROR) or flatten_osd.get(_LOAD_ERROR)
    if load_error is not None:
        raise load_error
