"""Writes imports and definitions out as Python source."""

from __future__ import annotations

import ast
import itertools
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from dtensor_fixes.export.definitions import Definition, ExportError, Import, gather, imports_behind, uses

_LINE_LENGTH = 88


def import_order(each: Import) -> tuple[bool, bool, str, str]:
    """The standard library first, then the rest."""
    return each.package not in sys.stdlib_module_names, bool(each.name), each.module, each.name.lower()


def format_imports(imports: Iterable[Import], indent: str = "") -> str:
    sections = []
    for _, section in itertools.groupby(sorted(set(imports), key=import_order), key=lambda each: import_order(each)[0]):
        lines = []
        for (is_from, module), group in itertools.groupby(section, key=lambda each: (bool(each.name), each.module)):
            names = [" as ".join(filter(None, [each.name or module, each.alias])) for each in group]
            if not is_from:
                lines += [f"import {name}\n" for name in names]
            elif len(line := f"from {module} import {', '.join(names)}\n") + len(indent) <= _LINE_LENGTH:
                lines.append(line)
            else:
                lines += [f"from {module} import (\n", *(f"    {name},\n" for name in names), ")\n"]
        sections.append("".join(lines))
    return textwrap.indent("\n".join(sections), indent)


def format_import_block(imports: set[Import], for_annotations: set[Import], type_aliases: str = "") -> str:
    if not for_annotations and not type_aliases:
        return format_imports(imports)
    eager = format_imports({*imports, Import("typing", "TYPE_CHECKING")})
    lazy = "\n".join(filter(None, [format_imports(for_annotations), type_aliases]))
    return f"{eager}\n\nif TYPE_CHECKING:\n{textwrap.indent(lazy, '    ')}"


def with_local_imports(definition: Definition, is_local: Callable[[Import], bool]) -> str:
    """The definition's text, in which each function imports for itself what `is_local` picks.

    A wrapper's imports go into the wrapper: the decorator around it runs while the library is still importing.
    """
    lines, global_names = definition.text.splitlines(keepends=True), uses(definition.node).when_called
    functions = [node for node in ast.walk(definition.node) if isinstance(node, ast.FunctionDef)]
    for function in sorted(functions, key=lambda node: node.lineno, reverse=True):
        names = global_names.intersection(_names_evaluated(function.body))
        if imports := set(filter(is_local, imports_behind(definition.module, names))):
            first = function.body[0]
            if ast.get_docstring(function) is not None:
                line = first.end_lineno or 0
            else:
                line = min(each.lineno for each in [first, *getattr(first, "decorator_list", ())]) - 1
                while lines[line - 1].lstrip().startswith("#"):
                    line -= 1
            lines.insert(line, format_imports(imports, " " * first.col_offset) + "\n")
    return "".join(lines)


def _names_evaluated(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names in `nodes`, less those in the bodies and annotations of nested functions."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.FunctionDef):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            yield from _names_evaluated([*node.decorator_list, *defaults])
        else:
            yield from _names_evaluated(ast.iter_child_nodes(node))


def format_module(
    docstring: str, roots: Sequence[Definition], would_cycle: Callable[[Import], bool], imports: Iterable[Import] = ()
) -> str:
    """One module that holds `roots` and what they reach. It has `imports` besides those that they bring along.

    Imports that `would_cycle` move into the functions that use them, or under TYPE_CHECKING with the type aliases.
    """
    definitions, at_run_time = gather(roots), gather(roots, with_annotations=False)
    aliases = [each for each in definitions if each not in at_run_time and isinstance(each.node, ast.Assign)]
    at_top = set(imports)
    in_annotations: set[Import] = set()
    for definition in definitions:
        used = uses(definition.node)
        at_top |= {each for each in imports_behind(definition.module, used.all) if not would_cycle(each)}
        in_annotations |= imports_behind(definition.module, used.in_annotations | used.when_defined)
        if definition not in aliases:
            at_top |= imports_behind(definition.module, used.when_defined)
    _refuse_clashes(at_top | in_annotations, definitions)
    header = '"""' + textwrap.fill(docstring, _LINE_LENGTH - 6) + '"""\n\nfrom __future__ import annotations\n\n'
    header += format_import_block(at_top, in_annotations - at_top, "".join(alias.text for alias in aliases))
    code = [each for each in definitions if each not in aliases]
    return "\n\n".join([header, *(with_local_imports(each, lambda name: name not in at_top) for each in code)])


def _refuse_clashes(imports: set[Import], definitions: Sequence[Definition]) -> None:
    for each in imports:
        if any(definition.name == each.binds for definition in definitions):
            raise ExportError(f"{each.binds} is both defined here and imported from {each.module}; rename it")
