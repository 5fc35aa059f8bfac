import collections
from collections.abc import Sequence
from typing import Any

import torch

from dtensor_fixes.fixes.pipeline.parameters import resting_parameters
from dtensor_fixes.patching.effects import note_effect


def prepare_stage(self: Any) -> None:
    _prepare_scaling(self, [self._stage])


def prepare_stages(self: Any) -> None:
    _prepare_scaling(self, self._stages)


def only_after_backward(self: Any) -> None:
    if not self.has_backward and getattr(self, "_is_scaled_by_schedule", False):
        if any(param.grad is not None for param in self.submod.parameters()):
            note_effect("rescaled-gradients", "pipeline", "a pass with no backward leaves the gradients alone")
        return
    self._awaits_scaling = False


def in_the_last_stage(original: bool, self: Any, p: torch.Tensor) -> bool:
    return _is_last_to_scale(self, p) and original


def _prepare_scaling(schedule: Any, stages: Sequence[Any]) -> None:
    """Multiplies the gradients of earlier steps by what the stages will divide them by."""
    for stage in stages:
        stage._is_scaled_by_schedule = schedule.scale_grads  # otherwise the user calls scale_grads, at any time
    if not schedule.scale_grads or not schedule._has_backward or schedule._n_microbatches == 1:
        return
    stages_left: collections.Counter[torch.Tensor] = collections.Counter()
    for stage in stages:
        # A step with finalize_gradients=False has not divided, so its gradients are still in the larger unit.
        if not getattr(stage, "_awaits_scaling", False):
            stage._awaits_scaling, stage._stages_left_to_scale = True, stages_left
            stages_left.update(resting_parameters(stage.submod))
    for param in stages_left:
        if param.grad is not None:
            note_effect("rescaled-gradients", "pipeline", "the gradients of earlier steps keep their size")
            param.grad.mul_(schedule._n_microbatches)


def _is_last_to_scale(stage: Any, param: torch.Tensor) -> bool:
    """Stages on one rank can share a weight, such as the embedding and the head in a V-shaped schedule."""
    stages_left = getattr(stage, "_stages_left_to_scale", {})
    if stages_left.get(param, 1) == 1:
        return True
    note_effect("rescaled-gradients", "pipeline", "a weight that stages share is scaled once")
    stages_left[param] -= 1
    return False
