import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing

from dtensor_fixes.patching.effects import note_effect

Transform = Callable[[Any, torch.Tensor], torch.Tensor]


def keep_sign(power: Transform) -> Transform:
    """The terms of one element all have the sign of their total, so the sign survives the sum between the powers."""

    @functools.wraps(power)
    def signed_power(self: Any, tensor: torch.Tensor) -> torch.Tensor:
        signs = None if tensor.is_complex() else tensor
        # Only on a CPU can the values be read without a wait.
        if signs is not None and (not tensor.is_cpu or _are_we_tracing() or tensor.lt(0).any()):
            note_effect("negative-norm-partial", "redistribute", f"the terms of {self!r} keep their signs")
        magnitudes = power(self, tensor if signs is None else tensor.abs())
        return magnitudes if signs is None else magnitudes.copysign(signs)

    return signed_power
