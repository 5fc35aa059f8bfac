import functools
from collections.abc import Callable
from typing import Any

import torch

Transform = Callable[[Any, torch.Tensor], torch.Tensor]


def keep_sign(power: Transform) -> Transform:
    """The terms of one element all have the sign of their total, so the sign survives the sum between the powers."""

    @functools.wraps(power)
    def signed_power(self: Any, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():  # it has no sign
            return power(self, tensor)
        return power(self, tensor.abs()).copysign(tensor)

    return signed_power
