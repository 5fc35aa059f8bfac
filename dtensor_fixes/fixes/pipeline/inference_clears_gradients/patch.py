from collections.abc import Sequence
from typing import Any

from torch.distributed.pipelining.stage import PipelineStage

from dtensor_fixes.fixes.pipeline.parameters import resting_parameters
from dtensor_fixes.patching.effects import note_effect


def set_gradients_aside(stages: Sequence[Any]) -> None:
    # The cleanup clears what the trial run leaves, and must not clear what earlier steps have accumulated.
    for manual_stage in stages:
        if isinstance(manual_stage, PipelineStage):
            _set_gradients_aside(manual_stage)


def put_gradients_back(self: PipelineStage) -> None:
    for kept_param, kept_grad in vars(self).pop("_gradients_set_aside", {}).items():
        note_effect("inference-clears-gradients", "pipeline", "the gradients are kept through metadata inference")
        kept_param.grad = kept_grad


def _set_gradients_aside(stage: PipelineStage) -> None:
    stage._gradients_set_aside = {}
    for param in resting_parameters(stage.submod):
        if param.grad is not None:
            stage._gradients_set_aside[param], param.grad = param.grad, None
