"""Gives the marks in a file's new code their names, and adds the imports for them."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dtensor_fixes.export.definitions import Definition, Import, defined_name, imports_of, is_type_checking_block
from dtensor_fixes.export.layout import Place
from dtensor_fixes.export.symbols import OFTEN_SHADOWED, Symbol, aten_mark, mark, symbol_of, symbols_in, unmarked
from dtensor_fixes.export.syntax import lines_before, replaced
from dtensor_fixes.export.upstream import UpstreamModule
from dtensor_fixes.patching.places import code_of


class _Use(NamedTuple):
    symbol: Symbol
    node: ast.Name
    function: ast.FunctionDef | None  # the innermost one whose body has it
    annotation: ast.expr | None


def linked(text: str, module: UpstreamModule, places: Mapping[Definition, Place]) -> str:
    """An import goes to the top where that is safe, and otherwise into the functions that need it."""
    if "aten" in module.namespace:
        text = text.replace(aten_mark(), "aten")
    for name, builtin in OFTEN_SHADOWED.items():
        text = text.replace(mark(builtin), f"{mark(Import('builtins'))}.{name}" if name in module.namespace else name)
    text = re.sub(rf"^ +from {re.escape(module.name)} import \w+.*\n+", _unless_in(module.text), text, flags=re.M)
    imports = {symbol: _import_of(symbol, module, places) for symbol in symbols_in(text)}
    tree, lines = ast.parse(text), text.splitlines(keepends=True)
    uses = list(_uses_in(tree, lines))
    missing = {symbol for symbol, each in imports.items() if each.module != module.name and not module.has(each)}
    at_top = {symbol for symbol in missing if module.can_import(imports[symbol].module) or _binds_package(symbol)}
    at_top |= missing & {use.symbol for use in uses if use.function is None and use.annotation is None}
    late = [use for use in uses if use.symbol in missing - at_top]

    insertions: dict[int, str] = {}
    for function, symbol in dict.fromkeys((use.function, use.symbol) for use in late if use.annotation is None):
        nodes = {use.node for use in late if use.function is function and use.symbol == symbol and not use.annotation}
        statement = _first_user(code_of(function), nodes)  # type: ignore[arg-type]
        line = lines_before(statement, lines)
        insertions[line] = insertions.get(line, "") + " " * statement.col_offset + imports[symbol].statement
    insertions = {line: f"{statements}\n" for line, statements in insertions.items()}
    for_annotations = {imports[use.symbol] for use in late if use.annotation}
    for line, statements in _imports_at_top(tree, module, {imports[each] for each in at_top}, for_annotations):
        insertions[line] = insertions.get(line, "") + statements

    if "annotations" not in module.namespace:
        defined = {defined_name(statement): statement.end_lineno or 0 for statement in tree.body}
        undefined = [
            use
            for use in uses
            if use in late or use.node.lineno <= defined.get(use.node.id, defined.get(imports[use.symbol].name, 0))
        ]
        quoted = {use.annotation: _quoted(use.annotation) for use in undefined if use.annotation}
        lines = replaced(text, quoted).splitlines(keepends=True)
    for line in sorted(insertions, reverse=True):
        lines.insert(line, insertions[line])
    return _with_imports_merged(unmarked("".join(lines), lambda symbol: imports[symbol].binds), module.text)


def _with_imports_merged(text: str, original: str) -> str:
    """Where new code imports from a module that its function imports from further down, one statement does."""
    lines = text.splitlines(keepends=True)
    for function in reversed([node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]):
        match [statement for statement in function.body if isinstance(statement, ast.ImportFrom)]:
            case [first, later] if first.module == later.module:
                if "".join(lines[first.lineno - 1 : later.end_lineno]) not in original:
                    del lines[lines_before(later, lines) : later.end_lineno]
                    names = _statements_of({*imports_of(first), *imports_of(later)})
                    lines[first.lineno - 1 : first.end_lineno] = [" " * first.col_offset + names]
    return "".join(lines)


def _unless_in(original: str) -> Any:
    return lambda match: match[0] if match[0] in original else ""


def _import_of(symbol: Symbol, module: UpstreamModule, places: Mapping[Definition, Place]) -> Import:
    if isinstance(symbol, Definition):
        return Import(places[symbol].module.name, places[symbol].name)
    if symbol.name and not module.has(symbol) and not module.can_import(symbol.module):
        # A package that passes the name on may still be importing, when the module that defines it has finished.
        origin = symbol._replace(module=getattr(symbol.load(), "__module__", symbol.module))
        is_outer = symbol.module.startswith(origin.module + ".")  # torch rewrites `__module__` to the public name
        if origin.package == symbol.package and not is_outer and origin.load() is symbol.load():
            symbol = origin
    if symbol.binds in module.namespace and module.namespace[symbol.binds] is not symbol.load():
        return symbol._replace(alias=f"_{symbol.binds}")
    return symbol


def _binds_package(symbol: Symbol) -> bool:
    """`import torch.fx` inside a function would make `torch` a local variable there."""
    return isinstance(symbol, Import) and not symbol.name and not symbol.alias and "." in symbol.module


def _uses_in(tree: ast.Module, lines: list[str]) -> Iterator[_Use]:
    def has_marks(node: ast.AST) -> bool:
        """Only statements are ruled out, which spares most of a large file."""
        if not isinstance(node, ast.stmt):
            return True
        return bool(symbols_in("".join(lines[lines_before(node, lines) : node.end_lineno])))

    def visit(node: ast.AST, function: ast.FunctionDef | None, annotation: Any) -> Iterator[_Use]:
        if isinstance(node, ast.Name) and (symbol := symbol_of(node.id)):
            yield _Use(symbol, node, function, annotation)
        for child in filter(has_marks, ast.iter_child_nodes(node)):
            inner = node if isinstance(node, ast.FunctionDef) and child in node.body else function
            is_annotation = child in (getattr(node, "annotation", None), getattr(node, "returns", None))
            yield from visit(child, inner, child if is_annotation else annotation)

    yield from visit(tree, None, None)


def _first_user(block: list[ast.stmt], nodes: set[ast.Name]) -> ast.stmt:
    """The statement to put an import above: as late as can be, so that other paths do not pay for it."""
    [first, *others] = [statement for statement in block if nodes.intersection(ast.walk(statement))]
    if not others and isinstance(first, ast.If) and nodes <= {node for each in first.body for node in ast.walk(each)}:
        return _first_user(first.body, nodes)
    return first


def _imports_at_top(
    tree: ast.Module, module: UpstreamModule, imports: set[Import], for_annotations: set[Import]
) -> Iterator[tuple[int, str]]:
    """Lines to insert, each with the number of lines before it."""
    opening = []
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            break
        opening.append(statement)
    first = next(position for position, statement in enumerate(opening) if imports_of(statement))
    while first + 1 < len(opening) and imports_of(opening[first + 1]):
        first += 1
    end = opening[first].end_lineno or 0
    block: Any = next(filter(is_type_checking_block, opening), None)
    if block is not None:
        present = {each.binds for statement in block.body for each in imports_of(statement)}
        for_annotations = {each for each in for_annotations if each.binds not in present}
    elif for_annotations and "TYPE_CHECKING" not in module.namespace:
        imports = {*imports, Import("typing", "TYPE_CHECKING")}
    standard = {each for each in imports if each.package in sys.stdlib_module_names}
    start = next(each.lineno - 1 for each in opening if imports_of(each) and "__future__" not in ast.unparse(each))
    yield start, _statements_of(standard)
    yield end, _statements_of(imports - standard)
    lazy = "".join(f"    {each.statement}" for each in sorted(for_annotations))
    if lazy:
        yield (block.body[-1].end_lineno, lazy) if block else (end, f"\n\nif TYPE_CHECKING:\n{lazy}")


def _statements_of(imports: set[Import]) -> str:
    """Ruff sorts them in later, unless upstream's own imports are not sorted."""
    names: dict[str, list[str]] = {}
    for each in sorted(each for each in imports if each.name):
        names.setdefault(each.module, []).append(each.statement.partition(" import ")[2].strip())
    plain = [each.statement for each in sorted(imports) if not each.name]
    return "".join([*plain, *(f"from {module} import {', '.join(own)}\n" for module, own in names.items())])


def _quoted(annotation: ast.expr) -> str:
    """On as many lines as before, so that the positions of the code below stay right."""
    breaks = "\n" * ((annotation.end_lineno or 0) - annotation.lineno)
    return f"({breaks}{ast.unparse(annotation)!r})" if breaks else repr(ast.unparse(annotation))
