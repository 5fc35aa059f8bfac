from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, _are_we_tracing

from dtensor_fixes.patching.effects import note_effect


def signed_power(self: Any, tensor: torch.Tensor) -> torch.Tensor:
    if change := _change_to(tensor):
        note_effect("negative-norm-partial", "redistribute", f"{change} of {self!r} keep their signs")
    return _signed_pow(tensor, self.norm_type)


def signed_root(self: Any, tensor: torch.Tensor) -> torch.Tensor:
    # Unwrap once, so that the ops of _signed_pow skip the wrapper's dispatch.
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    if change := _change_to(tensor):
        note_effect("negative-norm-partial", "redistribute", f"{change} of {self!r} keep their signs")
    return _signed_pow(tensor, 1.0 / self.norm_type)


def _signed_pow(tensor: torch.Tensor, exponent: float) -> torch.Tensor:
    """A power that keeps the sign of a real argument.

    All ranks' terms of one element have the same sign, so it survives their sum.
    """
    if tensor.is_complex():
        return tensor**exponent
    return (tensor.abs() ** exponent).copysign(tensor)


def _change_to(terms: torch.Tensor) -> str:
    """Only on a CPU can the values be read without a wait."""
    if terms.is_complex():
        return ""
    if not terms.is_cpu or _are_we_tracing():
        return "precaution: any negative terms"
    return "the negative terms" if terms.lt(0).any() else ""
