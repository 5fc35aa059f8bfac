"""What the edits for patches that are keyed by operator share: how ops are spelt, and how code is registered."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from dtensor_fixes.export.definitions import Definition, definition_of, is_called_in_its_module
from dtensor_fixes.export.edits import Hunk, appending
from dtensor_fixes.export.symbols import aten_mark, mark, marked
from dtensor_fixes.export.syntax import parse_statement
from dtensor_fixes.export.upstream import UpstreamModule
from dtensor_fixes.patching.record import Target


def helper(name: str) -> str:
    return mark(definition_of("dtensor_fixes.export.upstream_helpers", name))


def spelt(op: torch._ops.OpOverload | str) -> str:
    """`aten.add.Tensor` for that overload or its name."""
    return aten_mark() + str(op).removeprefix("aten")


def listed(ops: Iterable[torch._ops.OpOverload | str]) -> str:
    return f"[{', '.join(map(spelt, ops))}]"


def source_of_function(function: Any) -> Target | None:
    """Where a function from one of torch's tables is written; None if another function or C++ makes it."""
    function = inspect.unwrap(getattr(function, "func", function))
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        return None
    return f"{function.__globals__['__name__']}:{function.__code__.co_name}"


def registering(
    module: UpstreamModule, code: Definition, decorators: Sequence[str], name: str = "", wraps: bool = False
) -> Hunk:
    """`code` below `decorators` at the end of `module`. One that has other users is passed to them instead."""
    function = parse_statement(marked(code))
    if isinstance(function, ast.FunctionDef) and not is_called_in_its_module(code):
        lines = marked(code).splitlines(keepends=True)
        start = min((each.lineno for each in function.decorator_list), default=function.lineno) - 1
        lines[start:start] = [f"@{decorator}\n" for decorator in decorators]
        return appending(module, "".join(lines), wraps, defines=code, name=name)
    call = mark(code)
    for decorator in reversed(decorators):
        call = f"{decorator}({call})"
    return appending(module, f"{call}\n", wraps)
