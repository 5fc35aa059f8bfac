"""A digest of what a function does.

Comments, docstrings, annotations, formatting and the version of Python leave it unchanged. `ast.dump` would not
do: its output gains and loses fields from one Python to the next.
"""

from __future__ import annotations

import ast
import functools
import hashlib

from dtensor_fixes.patching.record import Target
from dtensor_fixes.patching.source import find_definition, module_file

ABSENT = "absent"
BYTECODE_ONLY = "bytecode only"

_IGNORED_FIELDS = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind", "is_lazy"})


def fingerprint(function: ast.FunctionDef) -> str:
    tokens: list[str] = []
    _flatten(function, tokens)
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]


def fingerprint_target(root: str, target: Target, by_file: dict[str, str]) -> str:
    """Fingerprints a target of the library installed under `root`.

    `by_file` remembers the answer for a file's exact contents, and gains this one. Shipping it saves parsing every
    target during torch's import.
    """
    module, _, qualname = target.partition(":")
    path = module_file(root, module)
    if path is None:
        return BYTECODE_ONLY if module_file(root, module, ".pyc") else ABSENT
    key = f"{qualname} {_file_digest(path)}"
    if key not in by_file:
        with open(path, encoding="utf-8") as file:
            definition = find_definition(file.read(), qualname)
        by_file[key] = fingerprint(definition.node) if definition else ABSENT
    return by_file[key]


@functools.cache
def _file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()[:16]


def _flatten(value: object, tokens: list[str]) -> None:
    if isinstance(value, ast.Name):
        tokens.append(value.id)
    elif isinstance(value, list):
        tokens.append("[")
        for item in value:
            if not _is_docstring(item):
                _flatten(item, tokens)
        tokens.append("]")
    elif isinstance(value, ast.JoinedStr):
        _flatten(["f-string", *_fstring_parts(value)], tokens)
    elif isinstance(value, ast.AST):
        tokens.append("(" + type(value).__name__)
        for field in value._fields:
            child = getattr(value, field, None)
            if child is not None and child != [] and field not in _IGNORED_FIELDS:
                tokens.append(field + "=")
                _flatten(child, tokens)
        tokens.append(")")
    else:
        tokens.append(ascii(value))


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _fstring_parts(node: ast.JoinedStr) -> list[object]:
    """Python 3.12 cuts an f-string's literal text at other places than 3.11, so the text is joined again."""
    parts: list[object] = []
    text = ""
    for part in node.values:
        if isinstance(part, ast.Constant):
            text += str(part.value)
        else:
            parts += [text, part]
            text = ""
    return [*parts, text]
