"""Finds the place that an anchor describes in a function's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dtensor_fixes.patching.anchors import END, START, TOP_LEVEL, Anchor

_STATEMENTS: dict[str, tuple[type[ast.stmt], ...]] = {
    "assignment to": (ast.Assign, ast.AnnAssign, ast.AugAssign),
    "return": (ast.Return,),
    "raise": (ast.Raise, ast.Assert),
    "branch": (ast.If,),
    "loop": (ast.For, ast.While),
    "try catching": (ast.Try,),
    "statement calling": (ast.stmt,),
}


class EditError(ValueError):
    """An edit does not fit the function."""


def find_place(function: ast.FunctionDef, anchor: Anchor) -> ast.stmt | ast.expr:
    places = list(_places(function, anchor))
    if len(places) != 1:
        raise EditError(f"{function.name} has {len(places) or 'no'} places that fit `{anchor}`")
    return places[0]


def code_of(function: ast.FunctionDef) -> list[ast.stmt]:
    """Its body without the docstring."""
    return function.body[ast.get_docstring(function, clean=False) is not None :]


def statements_in(block: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """At any depth, in the order of the source."""
    for node in block:
        if isinstance(node, ast.stmt):
            yield node
        if below := blocks_below(node):
            yield from statements_in(below)


def blocks_below(node: ast.AST) -> list[ast.AST]:
    """The statements, handlers and cases directly inside a compound statement."""
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return []
    fields = ("body", "handlers", "cases", "orelse", "finalbody")
    return [child for field in fields for child in getattr(node, field, ())]


def nodes_in(block: Sequence[ast.AST]) -> list[Any]:
    """As `ast.walk` for each, in a third of its time. Edits are made while torch is being imported."""
    nodes = list(block)
    for node in nodes:
        nodes += children_of(node)
    return nodes


def children_of(node: ast.AST) -> list[ast.AST]:
    children = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            children += [item for item in value if isinstance(item, ast.AST)]
        elif field != "ctx" and isinstance(value, ast.AST):
            children.append(value)
    return children


def _places(function: ast.FunctionDef, anchor: Anchor) -> Iterator[ast.stmt | ast.expr]:
    if anchor in (START, END):
        yield code_of(function)[0 if anchor == START else -1]
    elif anchor.kind == "value":
        statement = find_place(function, anchor.inside)
        yield from filter(None, (getattr(statement, field, None) for field in ("value", "test", "iter")))
    elif anchor.kind == "argument":
        call = find_place(function, anchor.inside)
        assert isinstance(call, ast.Call), "argument_of() takes a call_of()"
        yield from (value for position, value in enumerate(call.args) if position == anchor.name)
        yield from (keyword.value for keyword in call.keywords if keyword.arg == anchor.name)
    elif anchor.kind == "call of":
        for statement in _statements_inside(function, anchor.inside):
            yield from (call for call in _calls_in(statement, anchor.name) if _mentions([call], anchor))
    else:
        for statement in _statements_inside(function, anchor.inside):
            if isinstance(statement, _STATEMENTS[anchor.kind]) and _is_named(statement, anchor):
                yield from [statement] if _mentions(_header_of(statement), anchor) else []


def _statements_inside(function: ast.FunctionDef, outer: Anchor | None) -> Iterable[ast.stmt]:
    if outer == TOP_LEVEL:
        return function.body
    return statements_in(function.body if outer is None else [find_place(function, outer)])


def _is_named(statement: ast.stmt, anchor: Anchor) -> bool:
    if anchor.kind == "statement calling":
        return any(_calls_in(statement, anchor.name))
    if isinstance(statement, ast.Try):
        return any(handler.type and _name_of(handler.type) == anchor.name for handler in statement.handlers)
    if anchor.kind == "assignment to":
        targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[attr-defined]
        return any(
            _spelling_of(part) == anchor.name for target in targets for part in getattr(target, "elts", [target])
        )
    return True


def _spelling_of(target: ast.expr) -> str:
    return target.id if isinstance(target, ast.Name) else ast.unparse(target)


def _header_of(statement: ast.stmt) -> list[ast.AST]:
    """Its own expressions, without the statements below it."""
    return [child for child in children_of(statement) if isinstance(child, ast.expr | ast.withitem)]


def _calls_in(statement: ast.stmt, name: object) -> Iterator[ast.Call]:
    for node in nodes_in(_header_of(statement)):
        if isinstance(node, ast.Call) and _name_of(node.func) == name:
            yield node


def _mentions(expressions: list[ast.AST], anchor: Anchor) -> bool:
    if not anchor.using and not anchor.without:
        return True
    names = set(map(_name_of, nodes_in(expressions)))
    return names.issuperset(anchor.using.split()) and names.isdisjoint(anchor.without.split())


def _name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=name):
            return name
    return None
