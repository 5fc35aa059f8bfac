from dataclasses import replace

from torch.distributed.checkpoint.state_dict import _StateDictInfo

from dtensor_fixes.patching.effects import note_effect


def nested_like_the_saved_state(original: _StateDictInfo) -> _StateDictInfo:
    # optim_state_dict is nested by now, and the local one must match it.
    return replace(original, flatten_optimizer_state_dict=False)


def note_nesting(info: _StateDictInfo) -> None:
    if info.flatten_optimizer_state_dict:
        note_effect("flattened-full-state", "set_optimizer_state_dict", "the state is sharded in its nested form")
