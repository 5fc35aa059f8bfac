from copy import deepcopy
from typing import Any

from dtensor_fixes.patching.effects import note_effect


def keep_placements(value: Any) -> Any:
    return _copy_spec(value)


def keep_placements_in_guard(self: Any, guard: Any) -> Any:
    return _copy_spec(self.get(guard))


def _copy_spec(spec: Any) -> Any:
    copied = deepcopy(spec)
    # A copy of a masked partial has its own mask buffer, and so differs from it.
    if any(hasattr(placement, "mask_buffer") for placement in spec.placements):
        note_effect("mask-guard", "torch.compile", "a graph takes the result of a lookup that is not reduced yet")
        copied.placements = spec.placements
    return copied
