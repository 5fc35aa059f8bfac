"""Spells a reproducer's assertions, and its calls of the harness, as torch's tests do. All text here is marked."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from dtensor_fixes.export.definitions import Import, definition_of
from dtensor_fixes.export.symbols import mark
from dtensor_fixes.export.syntax import replaced, source_of

HARNESS = "dtensor_fixes.reproducers.harness"
_COMPARISONS = {
    ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
    ast.Is: "Is",
    ast.IsNot: "IsNot",
    ast.In: "In",
    ast.NotIn: "NotIn",
}


class Setting(NamedTuple):
    # The arguments of `@isolated`.
    gloo: int = 0
    fake: int = 0
    rank: int = 0
    # Whether `self` is the test case.
    in_method: bool = False


def in_torchs_idiom(text: str, setting: Setting) -> str:
    """One place at a time, since they nest. A call of the harness that has no plain spelling keeps its helper."""
    while change := next(_changes(text, ast.parse(text), setting), None):
        text = replaced(text, dict([change]))
    return text


def _changes(text: str, node: ast.AST, setting: Setting) -> Iterator[tuple[ast.AST, str]]:
    if isinstance(node, ast.ClassDef):
        setting = setting._replace(in_method=False)
    if isinstance(node, ast.Assert) and setting.in_method:
        yield node, _assertion(text, node.test)
    if isinstance(node, ast.Assign) and (assignments := _one_by_one(text, node)):
        yield node, assignments
    if isinstance(node, ast.Call) and (call := _harness_call(text, node, setting)):
        yield node, call
    for child in ast.iter_child_nodes(node):
        yield from _changes(text, child, setting)


def _one_by_one(text: str, assignment: ast.Assign) -> str | None:
    """`a, b = x, y` as two statements, since at torch's line length it would take four lines."""
    match assignment:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            used = {node.id for node in ast.walk(assignment.value) if isinstance(node, ast.Name)}
            are_new = all(isinstance(target, ast.Name) and target.id not in used for target in targets)
            if are_new and len(targets) == len(values) and assignment.lineno == assignment.end_lineno:
                lines = [f"{ast.unparse(target)} = {source_of(text, value)}" for target, value in zip(targets, values)]
                return f"\n{' ' * assignment.col_offset}".join(lines)
    return None


def _assertion(text: str, test: ast.expr) -> str:
    """Without the message: these methods show the values themselves."""
    match test:
        case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(value=None)]):
            method, operands = f"{_COMPARISONS[type(op)]}None", [left]
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
            method, operands = _COMPARISONS[type(op)], [left, right]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            method, operands = "False", [operand]
        case _:
            method, operands = "True", [test]
    return f"self.assert{method}({', '.join(source_of(text, operand) for operand in operands)})"


def _harness_call(text: str, call: ast.Call, setting: Setting) -> str | None:
    if any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords):
        return None
    name, torch = ast.unparse(call.func), mark(Import("torch"))
    args = [source_of(text, argument) for argument in call.args]
    options = {str(keyword.arg): source_of(text, keyword.value) for keyword in call.keywords}
    if name == _ours("assert_same") and len(args) > 1:
        return f"{'self.assertEqual' if setting.in_method else f'{torch}.testing.assert_close'}({args[0]}, {args[1]})"
    if name == _ours("refusal") and setting.in_method:
        errors = f"({', '.join(args)})" if len(args) > 1 else "".join(args) or "Exception"
        return f"self.assertRaisesRegex({errors}, {options['match']})" if options else f"self.assertRaises({errors})"
    if name == _ours("compiled") and args:
        options = {"backend": '"aot_eager"', "fullgraph": "True", **options}
        return f"{torch}.compile({args[0]}, {', '.join(map('='.join, options.items()))})"
    if name == _ours("make_mesh"):
        has_base = setting.gloo and setting.in_method
        if has_base and args == [str(setting.gloo)] and not options:
            return "self.build_device_mesh()"
        arguments = ["self.device_type" if has_base else '"cpu"', f"({', '.join(args)}{',' * (len(args) == 1)})"]
        arguments += [f"mesh_dim_names={names}" for names in options.values()]
        return f"{mark(Import('torch.distributed.device_mesh', 'init_device_mesh'))}({', '.join(arguments)})"
    return None


def _ours(name: str) -> str:
    return mark(definition_of(HARNESS, name))
