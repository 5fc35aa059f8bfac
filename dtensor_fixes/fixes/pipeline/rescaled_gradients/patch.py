from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.pipelining.schedules import _PipelineSchedule
from torch.distributed.pipelining.stage import _PipelineStageBase

from dtensor_fixes.fixes.pipeline.parameters import resting_parameters
from dtensor_fixes.patching.effects import note_effect


def prepare_stage(self: Any) -> None:
    _prepare_scaling(self, [self._stage])


def prepare_stages(self: Any) -> None:
    _prepare_scaling(self, self._stages)


def scale_after_last_weight_step(self: Any, stage: Any, stage_idx: int, backward_counter: Counter[int]) -> None:
    # As after a full backward pass.
    is_last_step = backward_counter[stage_idx] == self._n_microbatches
    if is_last_step and self.scale_grads:
        if self._has_backward and self._n_microbatches > 1:
            note_effect("rescaled-gradients", "pipeline", "a stage that ends with a weight step is scaled too")
        stage.scale_grads(self._n_microbatches)


def only_after_backward(self: Any) -> None:
    # An evaluation has added nothing to the gradients.
    if not self.has_backward and getattr(self, "_is_scaled_by_schedule", False):
        if any(param.grad is not None for param in self.submod.parameters()):
            note_effect("rescaled-gradients", "pipeline", "a pass with no backward leaves the gradients alone")
        return
    self._awaits_scaling = False


def in_the_last_stage(original: bool, self: Any, p: torch.Tensor) -> bool:
    return _is_last_to_scale(self, p) and original


def _prepare_scaling(schedule: _PipelineSchedule, stages: Sequence[_PipelineStageBase]) -> None:
    """Multiplies earlier steps' gradients by what the stages will divide them by."""
    for stage in stages:
        # Otherwise the user calls scale_grads, at any time.
        stage._is_scaled_by_schedule = schedule.scale_grads
    if not schedule.scale_grads or not schedule._has_backward or schedule._n_microbatches == 1:
        return
    stages_left: Counter[torch.Tensor] = Counter()
    for stage in stages:
        # A step with finalize_gradients=False has not divided its gradients yet.
        if not getattr(stage, "_awaits_scaling", False):
            stage._awaits_scaling = True
            stage._stages_left_to_scale = stages_left
            stages_left.update(resting_parameters(stage.submod))
    for param in stages_left:
        if param.grad is not None:
            note_effect("rescaled-gradients", "pipeline", "the gradients of earlier steps keep their size")
            param.grad.mul_(schedule._n_microbatches)


def _is_last_to_scale(stage: _PipelineStageBase, param: torch.Tensor) -> bool:
    """Counts off the stages of this rank that share `param`, such as a tied head."""
    stages_left = getattr(stage, "_stages_left_to_scale", {})
    if stages_left.get(param, 1) == 1:
        return True
    note_effect("rescaled-gradients", "pipeline", "a weight that stages share is scaled once")
    stages_left[param] -= 1
    return False
