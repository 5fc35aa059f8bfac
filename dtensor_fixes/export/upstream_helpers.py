"""What only diffs use, such as how exported code registers what the patcher installs at run time."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.kernels import kernel_key
from dtensor_fixes.sharding.stages import Stage
from dtensor_fixes.sharding.steps import STEPS, PipelineStep
from dtensor_fixes.sharding.strategies import SingleDimStrategy, derive_or_expand, expand_over_mesh


def register_step(name: str, stage: Stage, **options: Any) -> Callable[..., Any]:
    def register(code: Callable[..., Any]) -> Callable[..., Any]:
        STEPS[name, len(STEPS)] = PipelineStep(name, stage, code, **options)
        return code

    return register


def unless_derived(strategy: SingleDimStrategy) -> Callable[..., Any]:
    """Like `over_whole_mesh`, for the calls that the op's decomposition gives no sound strategy for."""
    return functools.partial(derive_or_expand, strategy)


def over_whole_mesh(strategy: SingleDimStrategy) -> Callable[..., Any]:
    """Makes an op strategy of a function that lists the options for one mesh dimension."""
    return functools.partial(expand_over_mesh, strategy)


def register_unbacked_kernel(*ops: torch._ops.OpOverload) -> Callable[..., Any]:
    """Puts an `override` around each op's composite kernel, or else its meta kernel, under the Python dispatcher."""

    def register(decorate: Callable[..., Any]) -> Callable[..., Any]:
        for op in ops:
            key = kernel_key(op)
            resolved = torch._ops.resolve_key(op, key)
            op.py_kernels[key] = decorate(op.py_kernels.get(resolved) or functools.partial(op._op_dk, resolved))
            op._dispatch_cache.clear()
        return decorate

    return register
