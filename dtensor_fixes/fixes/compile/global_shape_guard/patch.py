from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def guard_on_global_shape(self: Any, value: torch.Tensor, guard_type: Callable[..., None]) -> None:
    # Uneven shards of different tensors can have the same local shape, and
    # the guard on the spec leaves shapes out. So guard on the outer tensor.
    if not all(p.is_replicate() or p.is_partial() for p in value.placements):
        note_effect("global-shape-guard", "torch.compile", "precaution: the graph is guarded on a global shape")
        self.install_guards(guard_type)
