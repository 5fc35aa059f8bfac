from collections.abc import Callable

import torch

from dtensor_fixes.patching.effects import note_effect


def check_broadcast(original: Callable[[], None], self: torch.Tensor, intermediate: torch.Tensor) -> None:
    from meta_overrides.unbacked import can_break_graph, is_unbacked, may_broadcast  # slow: loads sympy

    # An unbacked size may be 1 and broadcast, which only eager can tell.
    if intermediate.layout != torch.strided or (may_broadcast(intermediate.shape, self.shape) and can_break_graph()):
        original()
    else:
        # The shapes are compared as text, since `!=` would guard.
        if is_unbacked((self, intermediate)) and str(intermediate.shape) != str(self.shape):
            note_effect("copy-broadcast", "meta_copy_", "traced in another way, which puts no guard on a symbolic size")
        # Unlike the C++ kernel of expand, this one never guards.
        torch._refs.expand(intermediate, self.shape)
