from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.pipelining.stage import PipelineStage

from dtensor_fixes.fixes.pipeline.parameters import resting_parameters
from dtensor_fixes.patching.effects import note_effect


def set_aside_for_manual_stages(stages: Sequence[Any], stage: Any) -> None:
    for stage in stages:
        if isinstance(stage, PipelineStage):
            _set_gradients_aside(stage)


def set_aside_for_pipeline_stages(pipeline_stages: Sequence[PipelineStage], stage: PipelineStage) -> None:
    for stage in pipeline_stages:
        _set_gradients_aside(stage)


def put_gradients_back(self: PipelineStage, param: torch.nn.Parameter) -> None:
    # Put back what earlier steps had accumulated.
    for param, grad in vars(self).pop("_gradients_set_aside", {}).items():
        note_effect("inference-clears-gradients", "pipeline", "the gradients are kept through metadata inference")
        param.grad = grad


def _set_gradients_aside(stage: PipelineStage) -> None:
    """Keeps accumulated gradients from metadata inference and from its cleanup."""
    stage._gradients_set_aside = {}
    for param in resting_parameters(stage.submod):
        if param.grad is not None:
            stage._gradients_set_aside[param] = param.grad
            param.grad = None
