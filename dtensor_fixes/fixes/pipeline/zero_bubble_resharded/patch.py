from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule

from dtensor_fixes.fixes.pipeline.parameters import fsdp_param_groups
from dtensor_fixes.patching.effects import note_effect


def unshard_for_split_backward(self: Any, backward_type: str) -> None:
    # The graph has FSDP's unsharded parameters, and `parameters()` must give the same ones.
    if backward_type != "full":
        _unshard_trainable_modules(self.submod)


def _unshard_trainable_modules(stage_module: torch.nn.Module) -> None:
    for name, module in stage_module.named_modules():
        if not isinstance(module, FSDPModule) or not _hides_trainable_parameters(module):
            continue
        note_effect("zero-bubble-resharded", "pipeline", "resharded layers are unsharded for the backward pass")
        if not isinstance(stage_module, FSDPModule):
            raise RuntimeError(
                f"zero-bubble-resharded: '{name}' is sharded by FSDP, but the stage's module is not, so a zero-bubble "
                "schedule would lose its gradients. Call fully_shard on the stage's module too."
            )
        module.unshard()


def _hides_trainable_parameters(module: FSDPModule) -> bool:
    for group in fsdp_param_groups(module):
        if not group.is_unsharded and any(param.sharded_param.requires_grad for param in group.fsdp_params):
            return True
    return False
