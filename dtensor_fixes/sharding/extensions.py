"""What fixes add to a hook, and which of that is for which operator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from dtensor_fixes.patching.ops import resolve_ops


class Extension(NamedTuple):
    """What one fix adds to one stage."""

    name: str  # the id of the fix
    code: Callable[..., Any]
    stage: str
    ops: tuple[str, ...] = ()
    except_ops: tuple[str, ...] = ()
    concerns: str | None = None


# The fields of each extension, as the patcher hands them to a hook.
Extensions: TypeAlias = Sequence[dict[str, Any]]


def extensions_by_op(options: Extensions, *stages: str) -> Callable[[torch._ops.OpOverload], list[list[Extension]]]:
    """A function that gives an op's extensions for each of `stages`."""
    extensions = [Extension(**each) for each in options]

    @functools.cache
    def extensions_of(op: torch._ops.OpOverload) -> list[list[Extension]]:
        own = [each for each in extensions if _is_for(each, op)]
        return [[each for each in own if each.stage == stage] for stage in stages]

    return extensions_of


def _is_for(extension: Extension, op: torch._ops.OpOverload) -> bool:
    return op in _op_set(extension.ops) if extension.ops else op not in _op_set(extension.except_ops)


@functools.cache
def _op_set(names: tuple[str, ...]) -> frozenset[torch._ops.OpOverload]:
    return frozenset(resolve_ops(names))
