from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule

from dtensor_fixes.fixes.pipeline.parameters import fsdp_param_groups
from dtensor_fixes.patching.effects import note_effect


def unshard_for_split_backward(self: Any, backward_type: str) -> None:
    # A split backward pass looks for `parameters()` in the graph, which has
    # FSDP's unsharded ones.
    if backward_type != "full":
        _unshard_trainable_modules(self.submod)


def _unshard_trainable_modules(stage_module: torch.nn.Module) -> None:
    for name, module in stage_module.named_modules():
        if not isinstance(module, FSDPModule) or not _trains_sharded(module):
            continue
        note_effect("zero-bubble-resharded", "pipeline", "resharded layers are unsharded for the backward pass")
        if not isinstance(stage_module, FSDPModule):
            raise RuntimeError(
                f"zero-bubble-resharded: '{name}' is sharded by FSDP, but the "
                "stage's module is not, so a zero-bubble schedule would lose its "
                "gradients. Call fully_shard on the stage's module too."
            )
        module.unshard()


def _trains_sharded(module: FSDPModule) -> bool:
    """Whether a parameter that requires a gradient is sharded at present."""
    for group in fsdp_param_groups(module):
        if group.is_unsharded:
            continue
        if any(param.sharded_param.requires_grad for param in group.fsdp_params):
            return True
    return False
