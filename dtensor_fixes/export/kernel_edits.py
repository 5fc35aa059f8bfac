"""The edits for overrides of meta kernels and decompositions. They read torch's tables, so the fixes must be off."""

from __future__ import annotations

import ast
import collections
import textwrap
from collections.abc import Iterator

import torch
from torch._decomp import decomposition_table

from dtensor_fixes.export.definitions import Definition, definition_of
from dtensor_fixes.export.edits import Edit, decorating, inlining, name_of
from dtensor_fixes.export.inlining import Function
from dtensor_fixes.export.registering import helper, named, registering, source_of_function, spelt
from dtensor_fixes.export.symbols import mark, marked
from dtensor_fixes.export.syntax import free_names, replaced
from dtensor_fixes.export.upstream import upstream
from dtensor_fixes.patching.kernels import kernel_key
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.record import Decomposition, Kernel, Target


def kernel_edits(patch: Kernel, code: Definition) -> Iterator[Edit]:
    """A kernel that is written in Python takes the override in. For one in C++, it is registered."""
    by_target = collections.defaultdict(list)
    for op in resolve_ops(patch.ops):
        if not isinstance(patch, Decomposition):
            by_target[source_of_function(op.py_kernels.get(torch._ops.resolve_key(op, kernel_key(op))))].append(op)
        elif op in decomposition_table:
            by_target[source_of_function(decomposition_table[op])].append(op)
    for target, ops in by_target.items():
        if target is None:
            register = f"{helper('register_unbacked_kernel')}({', '.join(map(spelt, ops))})"
            summary = f"Adds a Python kernel for {named(ops)}, for unbacked sizes"
            yield registering(upstream(patch.filled_by), code, [register], summary, f"unbacked_{code.binds}")
        else:
            yield overriding(target, code)


def is_override(code: Definition) -> bool:
    return "@override\n" in code.text


def overriding(target: Target, code: Definition) -> Edit:
    edit = inlining(target, *_as_wrapper(code)) if is_override(code) else None
    return edit or decorating(target, mark(code), f"Wraps `{name_of(target)}` in `{code.binds}`")


def _as_wrapper(code: Definition) -> tuple[Function, str]:
    """The function that `@override` makes of `code`, and its name for the stock kernel."""
    function = Function(marked(code))
    stock, arguments = function.positional[0], function.node.args
    # A kernel that is handed on gets samples of concrete sizes, so the function itself will do.
    called = {node.func for node in ast.walk(function.node) if isinstance(node, ast.Call)}
    handed_on = [name for name in free_names(function.code) if name.id == stock and name not in called]
    function = Function(replaced(function.text, dict.fromkeys(handed_on, "kernel")))

    del arguments.args[0]
    passed = [each.arg for each in arguments.args] + [f"*{each.arg}" for each in filter(None, [arguments.vararg])]
    passed += [f"{each.arg}={each.arg}" for each in arguments.kwonlyargs]
    passed += [f"**{each.arg}" for each in filter(None, [arguments.kwarg])]
    sized = [each.arg for each in arguments.args + arguments.kwonlyargs if _may_hold_sizes(each)]
    is_unbacked = mark(definition_of("meta_overrides.unbacked", "is_unbacked"))
    subject = sized[0] if len(sized) == 1 else f"({', '.join(sized)})"
    body = (
        f"if not {is_unbacked}({subject}):\n    return {stock}({', '.join(passed)})\n{function.text_of(function.code)}"
    )
    return Function(f"def kernel({ast.unparse(arguments)}):\n{textwrap.indent(body, '    ')}"), stock


def _may_hold_sizes(argument: ast.arg) -> bool:
    annotation = ast.unparse(argument.annotation) if argument.annotation else ""
    return "Tensor" in annotation or "IntLikeType" in annotation or "SymInt" in annotation
