"""Finds the private functions of a library's file that an edit has left without a caller."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter
from pathlib import Path

from dtensor_fixes.export.syntax import lines_before

_PRIVATE_NAME = re.compile(r"\b_\w+")


def without_orphans(file: Path, library: Path, before: str, after: str) -> str:
    """`after` less the functions that only the replaced code used."""
    while orphan := _next_orphan(file, library, before, after):
        lines = after.splitlines(keepends=True)
        start, end = lines_before(orphan, lines), orphan.end_lineno or 0
        while start and not lines[start - 1].strip():
            start -= 1
        after = "".join(lines[:start] + lines[end:])
    return after


def _next_orphan(file: Path, library: Path, before: str, after: str) -> ast.FunctionDef | None:
    had, has = Counter(_PRIVATE_NAME.findall(before)), Counter(_PRIVATE_NAME.findall(after))
    only_defined = {name for name, count in has.items() if count == 1 < had[name]}
    for node in ast.parse(after).body if only_defined else ():
        if not isinstance(node, ast.FunctionDef) or node.name not in only_defined:
            continue
        if not _is_registered(node) and not _is_named_elsewhere(node.name, file, library):
            return node
    return None


@functools.cache
def _is_named_elsewhere(name: str, file: Path, library: Path) -> bool:
    others = (path.read_text(encoding="utf-8", errors="ignore") for path in library.rglob("*.py") if path != file)
    return any(name in _PRIVATE_NAME.findall(text) for text in others if name in text)


def _is_registered(function: ast.FunctionDef) -> bool:
    return any("register" in ast.unparse(decorator) for decorator in function.decorator_list)
