import sys
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def trace_a_plain_tangent(out: Any) -> None:
    # A view of a collective's result is an AsyncCollectiveTensor, but its
    # gradient comes from whatever op has used it.
    funcol = sys.modules.get("torch.distributed._functional_collectives")
    if funcol is not None and isinstance(out, funcol.AsyncCollectiveTensor):
        note_effect("collective-view-tangent", "torch.compile", "the backward takes a plain gradient")
        out = out.elem


def is_updated_or_unwrapped(original: bool, elem: torch.Tensor, new_elem: torch.Tensor) -> bool:
    return original or type(new_elem) is not type(elem)
