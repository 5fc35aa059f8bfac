"""Takes what names a fix out of a module's source: the calls that record effects, and the ids in error messages."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from dtensor_fixes.patching.places import code_of

_RECORDERS = ("dtensor_fixes.patching.effects", "dtensor_fixes.sharding.effects")
# As in "partial-cast: this cast ...".
_LEADING_ID = re.compile(r'(?<=")[a-z0-9]+(?:-[a-z0-9]+)+: ')


def without_notes(text: str) -> str:
    """What only the notes used stays, but a kit takes no definition or import that nothing reaches."""
    module = ast.parse(text)
    imports = [each for each in module.body if isinstance(each, ast.ImportFrom) and each.module in _RECORDERS]
    recorders = {alias.asname or alias.name for each in imports for alias in each.names}
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    lines: list[str] = text.splitlines(keepends=True)
    for statement in sorted([*imports, *_notes_in(module, recorders)], key=lambda each: each.lineno, reverse=True):
        start = statement.lineno - 1
        while start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        is_whole_function = any(statement in node.body[-1:] and len(code_of(node)) == 1 for node in functions)
        lines[start : statement.end_lineno] = ["    pass\n"] if is_whole_function else []
    return _LEADING_ID.sub("", "".join(lines))


def _notes_in(node: ast.AST, recorders: set[str]) -> Iterator[ast.stmt | ast.expr]:
    for child in ast.iter_child_nodes(node):
        if (isinstance(child, ast.stmt) and _only_notes(child, recorders)) or (
            isinstance(child, ast.Name) and child.id in recorders and child in getattr(node, "decorator_list", ())
        ):
            yield child
        else:
            yield from _notes_in(child, recorders)


def _only_notes(statement: ast.stmt, recorders: set[str]) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name))):
            return name in recorders
        case ast.If(body=body, orelse=[]) | ast.For(body=body, orelse=[]):
            return all(_only_notes(each, recorders) for each in body)
    return False
