"""How exported code registers what the patcher installs at run time. Only diffs use this."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from dtensor_fixes.patching.kernels import kernel_key
from dtensor_fixes.sharding.hook import planning_with
from dtensor_fixes.sharding.rerouting import rerouting_with
from dtensor_fixes.sharding.strategies import SingleDimStrategy, expand_over_mesh

Ops: TypeAlias = Sequence[torch._ops.OpOverload | torch._ops.OpOverloadPacket]


class Extension(NamedTuple):
    """A function that takes part in one stage of propagation or dispatch."""

    name: str
    code: Callable[..., Any]
    stage: str
    ops: Ops | None
    except_ops: Ops
    concerns: str | None


Extensions: TypeAlias = Sequence[Extension]

EXTENSIONS: list[Any] = []


def register_extension(
    stage: str, ops: Ops | None = None, except_ops: Ops = (), concerns: str | None = None
) -> Callable[..., Any]:
    """Adds a function to a stage of propagation or dispatch, for `ops` or else for all but `except_ops`.

    With `concerns`, the name of a class of placement, it sees only the plans in which such a placement occurs. A
    planner has no plan yet, and names a kind of op there: "in-place" or "view".
    """

    def register(code: Callable[..., Any]) -> Callable[..., Any]:
        EXTENSIONS.append(Extension(code.__name__, code, stage, ops, except_ops, concerns))
        return code

    return register


def extensions_by_op(extensions: Extensions, *stages: str) -> Callable[[torch._ops.OpOverload], list[list[Extension]]]:
    """A function that gives an op's extensions for each of `stages`."""

    @functools.cache
    def extensions_of(op: torch._ops.OpOverload) -> list[list[Extension]]:
        def is_among(ops: Ops) -> bool:
            return op in ops or op.overloadpacket in ops

        own = [
            each for each in extensions if (each.ops is None or is_among(each.ops)) and not is_among(each.except_ops)
        ]
        return [[each for each in own if each.stage == stage] for stage in stages]

    return extensions_of


def planning_with_extensions(propagate: Callable[..., Any]) -> Callable[..., Any]:
    return planning_with(propagate, EXTENSIONS)


def rerouting_with_extensions(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    return rerouting_with(dispatch, EXTENSIONS)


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
