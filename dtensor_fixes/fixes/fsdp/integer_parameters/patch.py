from typing import Any

import torch
import torch.nn as nn

from dtensor_fixes.patching.effects import note_effect


def sharded_parameter(self: Any, param: nn.Parameter, sharded_param: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(self.to_sharded_dtensor(sharded_param), param.requires_grad)


def post_forward_parameter(self: Any, sharded_post_forward_tensor: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(
        self.to_sharded_post_forward_dtensor(sharded_post_forward_tensor), self.sharded_param.requires_grad
    )


def cast_only_floats(self: Any, param_dtype: torch.dtype | None) -> None:
    # Packed codes and indices would lose their meaning.
    if not self.orig_dtype.is_floating_point:
        note_effect("integer-parameters", "fully_shard", f"a parameter stays in {self.orig_dtype}")
        param_dtype = None
