from typing import Any

from dtensor_fixes.patching.effects import note_effect


def guard_on_global_shape(self: Any, value: Any, is_dtensor: bool, guard_type: Any) -> None:
    # Uneven shards of different tensors can have one local shape, and the guard on the spec leaves shapes out.
    if is_dtensor and not all(placement.is_replicate() or placement.is_partial() for placement in value.placements):
        note_effect("global-shape-guard", "torch.compile", "precaution: the graph is guarded on a global shape")
        self.install_guards(guard_type)
