"""A digest of what a function does.

Comments, docstrings, annotations, formatting and the version of Python leave it unchanged. `ast.dump` would not
do: its output gains and loses fields from one Python to the next.
"""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
from typing import NamedTuple, TypedDict

from dtensor_fixes.patching.record import Target
from dtensor_fixes.patching.source import find_function, module_file

ABSENT = "absent"
BYTECODE_ONLY = "bytecode only"

_IGNORED_FIELDS = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind", "is_lazy"})
_METHOD_KINDS = ("classmethod", "property", "staticmethod")


class Source(TypedDict):
    """One known form of a target: the releases that have it, and the digests of their files."""

    signature: str
    releases: list[str]
    files: list[str]


# By fingerprint.
Sources = dict[str, Source]


class Observed(NamedTuple):
    fingerprint: str
    signature: str = ""
    file: str = ""


def fingerprint(function: ast.FunctionDef) -> str:
    tokens: list[str] = []
    _flatten(function, tokens)
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]


def signature(function: ast.FunctionDef) -> str:
    """How the function is called, such as "@staticmethod (tensor, *, dim=0)"."""
    parameters = copy.deepcopy(function.args)
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    kinds = [f"@{name} " for name in map(ast.unparse, function.decorator_list) if name in _METHOD_KINDS]
    return f"{''.join(kinds)}({ast.unparse(parameters)})"


def observe(root: str, target: Target, known: Sources) -> Observed:
    """Reads a target of the library installed under `root`.

    A file of a known release is told by its digest, which saves parsing every target during torch's import.
    """
    module, _, qualname = target.partition(":")
    path = module_file(root, module)
    if path is None:
        return Observed(BYTECODE_ONLY if module_file(root, module, ".pyc") else ABSENT)
    digest = _file_digest(path)
    for known_fingerprint, source in known.items():
        if digest in source["files"]:
            return Observed(known_fingerprint, source["signature"], digest)
    return _parse(path, qualname)


@functools.cache
def _parse(path: str, qualname: str) -> Observed:
    with open(path, encoding="utf-8") as file:
        function = find_function(file.read(), qualname)
    if function is None:
        return Observed(ABSENT, file=_file_digest(path))
    return Observed(fingerprint(function.node), signature(function.node), _file_digest(path))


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
