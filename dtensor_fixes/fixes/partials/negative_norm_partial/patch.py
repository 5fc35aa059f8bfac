from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, _are_we_tracing

from dtensor_fixes.patching.effects import note_effect


def wait_once(tensor: torch.Tensor) -> None:
    # Or each op below would go through the dispatch of the wrapper.
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()


def signed_power(self: Any, tensor: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    # The terms are negative in, say, `norm * -2`. Those of one element all have
    # the sign of their total, so the sign survives the sum.
    if not tensor.is_complex():
        if _may_be_negative(tensor):
            note_effect("negative-norm-partial", "redistribute", f"the terms of {self!r} keep their signs")
        return (tensor.abs() ** self.norm_type).copysign(tensor)


def signed_root(self: Any, tensor: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    if not tensor.is_complex():
        if _may_be_negative(tensor):
            note_effect("negative-norm-partial", "redistribute", f"the terms of {self!r} keep their signs")
        return (tensor.abs() ** (1.0 / self.norm_type)).copysign(tensor)


def _may_be_negative(tensor: torch.Tensor) -> bool:
    """Only on a CPU can the values be read without a wait."""
    return not tensor.is_cpu or _are_we_tracing() or bool(tensor.lt(0).any())
