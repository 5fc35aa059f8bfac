"""Reads the project's modules as top-level definitions, and follows the names that those use."""

from __future__ import annotations

import ast
import functools
import importlib
from pathlib import Path
from typing import NamedTuple

from dtensor_fixes.export.notes import without_notes
from dtensor_fixes.export.other_releases import for_installed_release
from dtensor_fixes.export.syntax import free_names, lines_before
from dtensor_fixes.patching.own_code import is_own
from dtensor_fixes.patching.source import install_root, module_file


class ExportError(Exception):
    """A fix is written in a way that cannot be turned into a diff."""


class Import(NamedTuple):
    """`from module import name as alias`, or `import module as alias` if `name` is empty."""

    module: str
    name: str = ""
    alias: str = ""

    @property
    def binds(self) -> str:
        return self.alias or self.name or self.package

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def statement(self) -> str:
        alias = f" as {self.alias}" if self.alias else ""
        return f"from {self.module} import {self.name}{alias}\n" if self.name else f"import {self.module}{alias}\n"

    def load(self) -> object:
        """What the import binds, or None if the installed release lacks it."""
        importlib.import_module(self.module)
        module = importlib.import_module(self.module if self.name or self.alias else self.package)
        return getattr(module, self.name, None) if self.name else module


class Definition(NamedTuple):
    """A top-level function, class or assignment. `text` includes the comments right above it."""

    module: str
    binds: str
    line: int
    text: str

    @property
    def order(self) -> tuple[int, str, int]:
        """Sorted by this, definitions can stand in one module."""
        return _import_depth(self.module), self.module, self.line


def resolve(module: str, name: str) -> list[Definition | Import]:
    """What `name` means in one of the project's modules: a definition, or outside imports. Nothing for a builtin."""
    meanings = _top_level(module).get(name, [])
    for meaning in meanings:
        if isinstance(meaning, Import) and is_own(meaning.module):
            target = resolve(meaning.module, meaning.name) if meaning.name and not meaning.alias else []
            if not target:
                raise ExportError(f"{module} must import the project's code as `from module import name`, not {name}")
            return target
    return meanings


def definition_of(module: str, name: str) -> Definition:
    match resolve(module, name):
        case [Definition() as definition]:
            return definition
    raise ExportError(f"{module} does not define {name}")


def is_called_in_its_module(definition: Definition) -> bool:
    meanings = [meaning for meanings in _top_level(definition.module).values() for meaning in meanings]
    others = [ast.parse(each.text) for each in meanings if isinstance(each, Definition) and each != definition]
    return any(name.id == definition.binds for name in free_names(others))


def imports_of(statement: ast.stmt) -> list[Import]:
    if isinstance(statement, ast.Import):
        return [Import(alias.name, "", alias.asname or "") for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        return [Import(module, alias.name, alias.asname or "") for alias in statement.names]
    return []


def defined_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def is_type_checking_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"


@functools.cache
def _top_level(module: str) -> dict[str, list[Definition | Import]]:
    path = module_file(install_root(module) or "", module)
    if path is None:
        raise ExportError(f"the source of {module} is missing")
    text = _with_own_imports_last(for_installed_release(without_notes(Path(path).read_text(encoding="utf-8"))))
    lines = text.splitlines(keepends=True)
    names: dict[str, list[Definition | Import]] = {}
    for index, statement in enumerate(ast.parse(text).body):
        children = getattr(statement, "body", []) if is_type_checking_block(statement) else [statement]
        imports = [each for child in children for each in imports_of(child)]
        for each in imports:
            names.setdefault(each.binds, []).append(each)
        if name := defined_name(statement):
            start = lines_before(statement, lines)
            names[name] = [Definition(module, name, start, "".join(lines[start : statement.end_lineno]))]
        elif not (imports or (index == 0 and isinstance(statement, ast.Expr))):
            raise ExportError(f"{module}, line {statement.lineno}: only imports and definitions can be exported")
    return names


def _with_own_imports_last(text: str) -> str:
    """Moves imports of the project's modules out of functions, so that what they name is taken along like the rest."""
    lines, tree = text.splitlines(keepends=True), ast.parse(text)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and is_own(node.module or "")]
    for node in sorted(imports, key=lambda node: node.lineno, reverse=True):
        if node not in tree.body:
            del lines[node.lineno - 1 : node.end_lineno]
            lines.append(f"{ast.unparse(node)}\n")
    return "".join(lines)


@functools.cache
def _import_depth(module: str) -> int:
    meanings = [meaning for meanings in _top_level(module).values() for meaning in meanings]
    imported = {each.module for each in meanings if isinstance(each, Import) and is_own(each.module)}
    return max((_import_depth(name) + 1 for name in imported), default=0)
