"""The steps that fixes have switched on in the pipeline, and which of them are for which operator."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch

from dtensor_fixes.sharding.stages import Stage


class PipelineStep(NamedTuple):
    name: str  # the id of its fix
    stage: Stage
    code: Callable[..., Any]
    # Overloads or whole operators. None stands for all.
    ops: Collection[Any] | None = None
    except_ops: Collection[Any] = ()
    concerns: str | None = None

    def is_for(self, op: torch._ops.OpOverload) -> bool:
        names = op, op.overloadpacket
        if self.ops is not None:
            return any(name in self.ops for name in names)
        return not any(name in self.except_ops for name in names)


class StepTable(dict[Any, PipelineStep]):
    def __setitem__(self, key: Any, step: PipelineStep) -> None:
        super().__setitem__(key, step)
        steps_for.cache_clear()

    def pop(self, key: Any, default: Any = None) -> Any:
        steps_for.cache_clear()
        return super().pop(key, default)


STEPS = StepTable()


@functools.cache
def steps_for(op: torch._ops.OpOverload) -> dict[Stage, list[PipelineStep]]:
    # Sorted only so that ranks which have imported torch's modules in different orders do the same.
    own = [step for _, step in sorted(STEPS.items(), key=lambda item: item[0]) if step.is_for(op)]
    return {stage: [step for step in own if step.stage is stage] for stage in Stage}
