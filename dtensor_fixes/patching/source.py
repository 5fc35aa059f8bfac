"""Reads a function's definition from a library's files, without importing the library.

Parsing whole files would slow torch's import on a nightly, so the definition is found by its
indentation and only those lines are parsed.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re
import sys
from typing import NamedTuple

_DEFINITION = re.compile(r"(?P<indent>[ \t]*)(?P<keyword>def|class) +(?P<name>\w+)")


class FunctionSource(NamedTuple):
    """A `def` with its decorators. `start` and `end` index the text of its file."""

    start: int
    end: int
    node: ast.FunctionDef


def install_root(module: str) -> str | None:
    """The folder, usually site-packages, that holds the module's top-level package."""
    package = module.partition(".")[0]
    if package in sys.modules:
        folders = getattr(sys.modules[package], "__path__", None)
    else:
        spec = importlib.util.find_spec(package)
        folders = spec and spec.submodule_search_locations
    return os.path.dirname(next(iter(folders))) if folders else None


def module_file(root: str, module: str, suffix: str = ".py") -> str | None:
    stem = os.path.join(root, *module.split("."))
    return next(filter(os.path.isfile, [stem + suffix, os.path.join(stem, "__init__" + suffix)]), None)


def find_function(text: str, qualname: str) -> FunctionSource | None:
    """The module-level function or the method named `qualname`; of overloads, the last."""
    class_name, _, name = qualname.rpartition(".")
    if class_name:
        scope = _class_body(text, class_name)
        if scope is None:
            return None
        indent = min((indent for _, indent in _definitions(text, "def", "", *scope)), default=0)
    else:
        scope, indent = (0, len(text)), 0
    lines = [line for line, depth in _definitions(text, "def", name, *scope) if depth == indent]
    return _parse_function(text, lines[-1], indent) if lines else None


def definition_in(path: str, qualname: str) -> ast.FunctionDef:
    """A new tree of the function, with the line numbers that it has in its file."""
    found = find_function(_read(path), qualname)
    if found is None:
        raise LookupError(f"{path} does not define {qualname}")
    return found.node


@functools.lru_cache(maxsize=32)
def _read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


def has_attribute(root: str, attribute: str) -> bool:
    """Whether the class of "module:Class.attribute" defines that field or method, or assigns it on `self`."""
    module, _, qualname = attribute.partition(":")
    class_name, _, name = qualname.partition(".")
    path = module_file(root, module)
    if path is None:
        return False
    text = _read(path)
    scope = _class_body(text, class_name)
    definition = re.compile(rf"^(    (def +)?|\s+self\.){name} *[:=(]", re.MULTILINE)
    return scope is not None and definition.search(text, *scope) is not None


def _class_body(text: str, name: str) -> tuple[int, int] | None:
    classes = _definitions(text, "class", name, 0, len(text))
    if not classes:
        return None
    start, indent = classes[-1]
    following = re.compile(rf"\n[ \t]{{0,{indent}}}(?:class |def |@)").search(text, start)
    return start, following.start() if following else len(text)


def _definitions(text: str, keyword: str, name: str, start: int, end: int) -> list[tuple[int, int]]:
    """The position and the indentation of each line that defines `name`, or else any name, with that keyword.

    Compiling a pattern for each name would take longer than the search.
    """
    found = []
    while (position := text.find(name or keyword, start, end)) >= 0:
        line = text.rfind("\n", 0, position) + 1
        match = _DEFINITION.match(text, line)
        if match and match["keyword"] == keyword and name in ("", match["name"]):
            found.append((line, len(match["indent"])))
        start = text.find("\n", position) + 1 or end
    return found


def _block_end(text: str, position: int, indent: int) -> int:
    """The next line after `position` that starts a statement at this indentation or less."""
    match = re.compile(rf"\n[ \t]{{0,{indent}}}[^\s#)\]}}]").search(text, position)
    return match.start() + 1 if match else len(text)


def _first_decorator(text: str, def_line: int, indent: int) -> int:
    start = position = def_line
    while position > 0:
        previous = text.rfind("\n", 0, position - 1) + 1
        line = text[previous:position]
        code = line.lstrip()
        if code and len(line) - len(code) <= indent:
            if code.startswith("@"):
                start = previous
            elif code[0] not in "#)]}":
                break
        position = previous
    return start


def _parse_function(text: str, def_line: int, indent: int) -> FunctionSource | None:
    start, end = _first_decorator(text, def_line, indent), def_line
    # Empty lines give the nodes the numbers that they have in the file.
    opening = "\n" * (text.count("\n", 0, start) - bool(indent)) + "if True:\n" * bool(indent)
    while end < len(text):
        end = _block_end(text, end, indent)
        try:
            statement = ast.parse(opening + text[start:end]).body[0]
        except SyntaxError:
            continue  # The line was inside a string or brackets; the block goes on.
        node = statement.body[0] if isinstance(statement, ast.If) else statement
        return FunctionSource(start, end, node) if isinstance(node, ast.FunctionDef) else None
    return None
