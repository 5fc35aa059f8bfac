"""Reads the project's modules as top-level definitions, and follows the names that those use."""

from __future__ import annotations

import ast
import functools
import symtable
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dtensor_fixes.export.notes import without_notes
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
        return self.alias or self.name or self.module.partition(".")[0]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


class Definition(NamedTuple):
    """A top-level function, class or assignment. `text` includes the comments right above it."""

    module: str
    name: str
    line: int
    text: str

    @property
    def node(self) -> ast.stmt:
        return _parse_statement(self.text)


class Uses(NamedTuple):
    """The global names in a piece of code, by when they are needed."""

    when_defined: set[str]
    when_called: set[str]
    in_annotations: set[str]

    @property
    def all(self) -> set[str]:
        return self.when_defined | self.when_called | self.in_annotations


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


def imports_behind(module: str, names: Iterable[str]) -> set[Import]:
    return {meaning for name in names for meaning in resolve(module, name) if isinstance(meaning, Import)}


def definitions_behind(module: str, names: Iterable[str]) -> list[Definition]:
    return [meaning for name in sorted(names) for meaning in resolve(module, name) if isinstance(meaning, Definition)]


def gather(roots: Iterable[Definition], with_annotations: bool = True) -> list[Definition]:
    """`roots` and every definition that they reach, in an order in which they can stand in one module."""
    found: dict[str, Definition] = {}
    pending = list(roots)
    while pending:
        definition = pending.pop()
        if definition.name not in found:
            found[definition.name] = definition
            used = uses(definition.node)
            names = used.all if with_annotations else used.when_defined | used.when_called
            pending += definitions_behind(definition.module, names)
        elif found[definition.name].text != definition.text:
            modules = f"{found[definition.name].module} and {definition.module}"
            raise ExportError(f"{modules} both define {definition.name}; rename one")
    return sorted(found.values(), key=lambda each: (_import_depth(each.module), each.module, each.line))


@functools.cache
def uses(node: ast.stmt) -> Uses:
    source = "from __future__ import annotations\n" + ast.unparse(node)
    result = Uses(set(), set(), set())
    _collect_globals(symtable.symtable(source, "<definition>", "exec"), result, in_function=False)
    for annotation in annotations_in(node):
        result.in_annotations.update(names_in(annotation))
    return result


def annotations_in(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.walk(node):
        yield from filter(None, [getattr(child, "annotation", None), getattr(child, "returns", None)])


def names_in(annotation: ast.expr) -> set[str]:
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        annotation = ast.parse(annotation.value, mode="eval").body
    return {child.id for child in ast.walk(annotation) if isinstance(child, ast.Name)}


def imports_of(statement: ast.stmt) -> list[Import]:
    if isinstance(statement, ast.Import):
        return [Import(alias.name, "", alias.asname or "") for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        return [Import(module, alias.name, alias.asname or "") for alias in statement.names]
    return []


def lines_before(statement: ast.stmt, lines: list[str]) -> int:
    """How many of `lines` come before a top-level statement, its decorators and the comments right above them."""
    start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())]) - 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    return start


@functools.cache
def _parse_statement(text: str) -> ast.stmt:
    return ast.parse(text).body[0]


def _collect_globals(scope: symtable.SymbolTable, result: Uses, in_function: bool) -> None:
    names = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    (result.when_called if in_function else result.when_defined).update(names)
    for child in scope.get_children():
        # A lambda or a comprehension has no room for an import, so it counts as the scope around it.
        is_def = child.get_type() == "function" and not child.get_name().endswith(("lambda", "comp", "genexpr"))
        _collect_globals(child, result, in_function or is_def)


@functools.cache
def _top_level(module: str) -> dict[str, list[Definition | Import]]:
    path = module_file(install_root(module) or "", module)
    if path is None:
        raise ExportError(f"the source of {module} is missing")
    text = without_notes(Path(path).read_text(encoding="utf-8"))
    lines = text.splitlines(keepends=True)
    names: dict[str, list[Definition | Import]] = {}
    for index, statement in enumerate(ast.parse(text).body):
        is_type_checking = isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
        imports = [each for child in getattr(statement, "body", ()) if is_type_checking for each in imports_of(child)]
        for each in imports or imports_of(statement):
            names.setdefault(each.binds, []).append(each)
        if name := _defined_name(statement):
            start = lines_before(statement, lines)
            names[name] = [Definition(module, name, start, "".join(lines[start : statement.end_lineno]))]
        elif not (imports or imports_of(statement) or (index == 0 and isinstance(statement, ast.Expr))):
            raise ExportError(f"{module}, line {statement.lineno}: only imports and definitions can be exported")
    return names


def _defined_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


@functools.cache
def _import_depth(module: str) -> int:
    meanings = [meaning for meanings in _top_level(module).values() for meaning in meanings]
    imported = {each.module for each in meanings if isinstance(each, Import) and is_own(each.module)}
    return max((_import_depth(name) + 1 for name in imported), default=0)
