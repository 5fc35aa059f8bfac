"""Makes an entry of the pipeline's table from a record's `Step`."""

from collections.abc import Callable, Iterator
from typing import Any

from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.sharding.kinds import Step
from dtensor_fixes.sharding.steps import STEPS, PipelineStep


def as_step(fix_id: str, patch: Step, code: Callable[..., Any]) -> PipelineStep:
    ops = frozenset(resolve_ops(patch.ops)) if patch.ops else None
    return PipelineStep(fix_id, patch.stage, code, ops, frozenset(resolve_ops(patch.except_ops)), patch.concerns)


def step_entries(step: PipelineStep, names: tuple[str, ...]) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    yield STEPS, (step.name, step.code.__name__, names), step
