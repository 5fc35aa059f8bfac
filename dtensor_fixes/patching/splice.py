"""Puts the statements of edits into a function's syntax tree.

An edit's code is an ordinary function, whose parameters name the variables of the target that it uses. If it replaces
something, `original` stands for that: in an expression as a name, and among statements as the call `original()`.

    def target(sizes, dim):          def from_the_front(original, sizes):         def target(sizes, dim):
        return sizes[:dim]       +       return original % len(sizes)         =       return sizes[: dim % len(sizes)]

Python allows no `continue` outside a loop, so code that goes into one calls a parameter `next_iteration()` instead.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from typing import Any

from dtensor_fixes.patching.places import (
    EditError,
    blocks_below,
    children_of,
    code_of,
    find_place,
    nodes_in,
    statements_in,
)
from dtensor_fixes.patching.record import Edit

ORIGINAL = "original"
NEXT_ITERATION = "next_iteration"


def splice(function: ast.FunctionDef, edits: Sequence[tuple[Edit, ast.FunctionDef | None]]) -> None:
    """Every anchor is looked for in the function as it was, so no edit depends on which others are in force."""
    places = [find_place(function, edit.anchor) for edit, _ in edits]
    for (edit, code), place in zip(edits, places):
        statements = _with_continues(code_of(code)) if code is not None else []
        if isinstance(place, ast.expr):
            _substitute(function, place, _with_original(statements, place)[0].value)  # type: ignore[attr-defined]
        elif edit.position == "before":
            _substitute(function, place, [*statements, place])
        elif edit.position == "after":
            _substitute(function, place, [place, *statements])
        else:
            _substitute(function, place, _with_original(statements, place) or [ast.copy_location(ast.Pass(), place)])


def check_fit(function: ast.FunctionDef, edit: Edit, code: ast.FunctionDef | None) -> None:
    """Raises `EditError` unless the place is there once, and the names mean there what the edit takes them to."""
    place = find_place(function, edit.anchor)
    if code is None:
        return
    if isinstance(place, ast.expr) and [type(statement) for statement in code_of(code)] != [ast.Return]:
        raise EditError(f"{code.name} replaces an expression, so it must be one return statement")
    parameters = {parameter.arg for parameter in code.args.args} - {ORIGINAL, NEXT_ITERATION}
    if missing := parameters - variables_of([function.args, *function.body]):
        raise EditError(f"{function.name} has no variable {', '.join(sorted(missing))}")
    new = variables_of(code.body) - parameters - (variables_of([place]) if edit.position == "replace" else set())
    if taken := new & {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}:
        raise EditError(f"{function.name} uses {', '.join(sorted(taken))} too; rename it, or make it a parameter")


def variables_of(block: Sequence[ast.AST]) -> set[str]:
    """The names that `block` binds, but for those that only live in a comprehension."""
    names: set[str] = set()
    nodes = list(block)
    for node in nodes:
        match node:
            case ast.Name():
                if isinstance(node.ctx, ast.Store):
                    names.add(node.id)
                continue
            case ast.comprehension():
                nodes += [node.iter, *node.ifs]
                continue
            case ast.Lambda():
                continue
            case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
        nodes += children_of(node)
    return names


def rename(nodes: Sequence[ast.AST], old: Collection[str], prefix: str) -> None:
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in old:
            node.id = prefix + node.id
        elif isinstance(node, ast.arg) and node.arg in old:  # of a lambda
            node.arg = prefix + node.arg


def is_original_statement(statement: ast.AST) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=[])):
            return name == ORIGINAL
    return False


def _with_continues(statements: list[ast.stmt]) -> list[ast.stmt]:
    block = ast.Module(statements, [])
    for statement in list(statements_in(statements)):
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Name(id=name))) if name == NEXT_ITERATION:
                _substitute(block, statement, [ast.copy_location(ast.Continue(), statement)])
    return block.body


def _with_original(statements: list[ast.stmt], place: ast.stmt | ast.expr) -> list[ast.stmt]:
    block = ast.Module(statements, [])
    if isinstance(place, ast.stmt):
        stand_ins: list[Any] = list(filter(is_original_statement, statements_in(statements)))
    else:
        stand_ins = [node for node in nodes_in(statements) if isinstance(node, ast.Name) and node.id == ORIGINAL]
    for stand_in in stand_ins:
        _substitute(block, stand_in, [place] if isinstance(place, ast.stmt) else place)
    return block.body


def _substitute(tree: ast.FunctionDef | ast.Module, old: ast.AST, new: Any) -> None:
    """A list of statements for a statement, or an expression for an expression."""
    holders: list[Any] = [tree]
    for holder in holders:
        for field in holder._fields:
            value = getattr(holder, field, None)
            if value is old:
                setattr(holder, field, new)
                return
            if type(value) is list and old in value:
                value[value.index(old) : value.index(old) + 1] = new if isinstance(new, list) else [new]
                return
        # Most of a tree is expressions, and none of them holds a statement.
        holders += children_of(holder) if isinstance(old, ast.expr) else blocks_below(holder)
    raise EditError("another edit has taken away the place of this one")
