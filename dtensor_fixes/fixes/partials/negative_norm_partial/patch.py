from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, _are_we_tracing

from dtensor_fixes.patching.effects import note_effect


def signed_power(self: Any, tensor: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    # Keep the sign of, say, `norm * -2`. The terms of one element all have the
    # same sign, so it survives their sum. Complex terms have none.
    if not tensor.is_complex():
        if change := _change_to(tensor):
            note_effect("negative-norm-partial", "redistribute", f"{change} of {self!r} keep their signs")
        return (tensor.abs() ** self.norm_type).copysign(tensor)


def signed_root(self: Any, tensor: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    # Or each op below would go through the dispatch of the wrapper.
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    if not tensor.is_complex():
        if change := _change_to(tensor):
            note_effect("negative-norm-partial", "redistribute", f"{change} of {self!r} keep their signs")
        return (tensor.abs() ** (1.0 / self.norm_type)).copysign(tensor)


def _change_to(terms: torch.Tensor) -> str:
    """Only on a CPU can the values be read without a wait."""
    if not terms.is_cpu or _are_we_tracing():
        return "precaution: any negative terms"
    return "the negative terms" if terms.lt(0).any() else ""
