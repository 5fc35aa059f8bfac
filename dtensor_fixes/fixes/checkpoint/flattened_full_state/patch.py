import dataclasses
from typing import Any

from dtensor_fixes.patching.effects import note_effect


def nested_like_the_saved_state(original: Any) -> Any:
    return _without_flattening(original)


def _without_flattening(info: Any) -> Any:
    if info.flatten_optimizer_state_dict:
        note_effect("flattened-full-state", "set_optimizer_state_dict", "the state is sharded in its nested form")
    return dataclasses.replace(info, flatten_optimizer_state_dict=False)
