from typing import Any

import torch
from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState

from dtensor_fixes.patching.effects import note_effect


def note_first_node(self: Any) -> None:
    # Autograd numbers its nodes in the order in which they are made.
    if not torch.compiler.is_compiling():
        self._first_sequence_nr = torch.autograd._get_sequence_nr()


def hook_the_base(self: Any, t: torch.Tensor) -> None:
    # An in-place op on a view drops the view's node with its hooks, and
    # keeps that of the base. Reading grad_fn also renews it after a write
    # to the base, without which register_hook crashes.
    is_view = not torch.compiler.is_compiling() and t._base is not None and t.grad_fn is not None
    if is_view and _is_computed_by(self, t._base):
        note_effect("view-output-hook", "forward", "the base of an output also starts the unit's backward")
        t._base.register_hook(self._pre_backward)


def _is_computed_by(state: FSDPState, tensor: torch.Tensor) -> bool:
    """Whether the unit's latest forward pass made `tensor`.

    A hook on an older one would gather the unit again after its backward.
    """
    first_sequence_nr = getattr(state, "_first_sequence_nr", None)
    if first_sequence_nr is None or tensor.grad_fn is None:
        return False
    return tensor.grad_fn._sequence_nr() >= first_sequence_nr
