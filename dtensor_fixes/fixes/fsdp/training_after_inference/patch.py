from typing import Any

import torch
from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

from dtensor_fixes.patching.effects import note_effect


def replace_inference_tensors(self: Any) -> None:
    if not torch.compiler.is_compiling() and _has_unusable_inference_tensors(self):
        note_effect("training-after-inference", "forward", "the unsharded parameters are made anew")
        # Drop the buffers, so that the all-gather below makes ordinary ones.
        self._to_sharded()
        for fsdp_param in self.fsdp_params:
            fsdp_param.all_gather_outputs = []
            fsdp_param._unsharded_inner_tensors = []
            del fsdp_param._unsharded_param


def _has_unusable_inference_tensors(group: FSDPParamGroup) -> bool:
    """Whether the group's buffers are from inference mode, and this pass would fail."""
    # One all-gather has made the buffers of all parameters.
    buffers = group.fsdp_params[0].all_gather_outputs
    if not buffers or not buffers[0].is_inference():
        return False
    if torch.is_inference_mode_enabled():
        return False
    # They can still be read, but neither written nor saved for backward.
    return torch.is_grad_enabled() or not group.is_unsharded
