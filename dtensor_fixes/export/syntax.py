"""Scopes and positions in Python source, so that it can be edited as text and keep its comments."""

from __future__ import annotations

import ast
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dtensor_fixes.patching.places import code_of

_Function = ast.FunctionDef | ast.Lambda


def parse_statement(text: str) -> Any:
    """The first statement of `text`, which may be indented, as a method is."""
    if not text[0].isspace():
        return ast.parse(text).body[0]
    block: Any = ast.increment_lineno(ast.parse("if True:\n" + text), -1).body[0]
    return block.body[0]


def free_names(nodes: Iterable[ast.AST]) -> Iterator[ast.Name]:
    """The names in `nodes` that belong to the scope around them, or to one further out."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node
        elif isinstance(node, _Function):
            body = node.body if isinstance(node.body, list) else [node.body]
            local = {*parameters_of(node), *bound_names(body)}
            yield from free_names(child for child in ast.iter_child_nodes(node) if child not in body)
            yield from (name for name in free_names(body) if name.id not in local)
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            local = bound_names(loop.target for loop in node.generators)
            outside = list(free_names([node.generators[0].iter]))
            inside = free_names(ast.iter_child_nodes(node))
            yield from (name for name in inside if name.id not in local or name in outside)
        elif isinstance(node, ast.ClassDef):
            yield from (name for name in free_names(ast.iter_child_nodes(node)) if isinstance(name.ctx, ast.Load))
        else:
            yield from free_names(ast.iter_child_nodes(node))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that `nodes` assign, define or import in the scope around them."""
    nodes = list(nodes)
    names = {name.id for name in free_names(nodes) if not isinstance(name.ctx, ast.Load)}
    for node in in_same_scope(nodes):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs) and node.name:
            names.add(node.name)
    return names


def in_same_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and all below them, without entering a function or a class."""
    for node in nodes:
        yield node
        if not isinstance(node, _Function | ast.ClassDef):
            yield from in_same_scope(ast.iter_child_nodes(node))


def parameters_of(function: _Function) -> list[str]:
    arguments = function.args
    every = *arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg
    return [argument.arg for argument in every if argument]


def annotations_in(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.walk(node):
        yield from filter(None, [getattr(child, "annotation", None), getattr(child, "returns", None)])


def text_of_body(function: str) -> str:
    """The statements of a function with their comments, not indented."""
    code, lines = code_of(parse_statement(function)), function.splitlines(keepends=True)
    return textwrap.dedent("".join(lines[lines_before(code[0], lines) :]))


def lines_before(statement: ast.stmt, lines: list[str]) -> int:
    """How many of `lines` come before a statement, its decorators and the comments right above them."""
    start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())]) - 1
    while start and lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return start


def source_of(text: str, node: ast.AST) -> str:
    return ast.get_source_segment(text, node) or ""


def replaced(text: str, replacements: Mapping[Any, str]) -> str:
    """`text` with other source in the place of some of its nodes, none of which may contain another."""
    data = text.encode()  # The parser counts columns in bytes.
    starts = [0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
    for node in sorted(replacements, key=lambda each: (each.lineno, each.col_offset), reverse=True):
        start, end = starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset
        data = data[:start] + replacements[node].encode() + data[end:]
    return data.decode()
