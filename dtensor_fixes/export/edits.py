"""One change to one place in the library's source, and the edits for patches that name a function."""

from __future__ import annotations

import ast
import dataclasses
import functools
import re
import textwrap
from collections.abc import Callable

from dtensor_fixes.export.definitions import Definition
from dtensor_fixes.export.symbols import definitions_behind, mark, marked
from dtensor_fixes.export.syntax import lines_before, parse_statement
from dtensor_fixes.export.upstream import UpstreamModule, upstream
from dtensor_fixes.patching.record import Target
from dtensor_fixes.patching.source import definition_in

# These stay outermost, as at run time, where the patched function is what classes and op tables hold.
# So does `out_wrapper`, above which an override would be passed an `out=None` that it does not know.
_OUTER_DECORATOR = re.compile(r"(staticmethod|classmethod|out_wrapper)$|_?register")


@dataclasses.dataclass(frozen=True, eq=False)
class Hunk:
    """`rewrite` maps the text of the span to marked text. Edits of one span follow each other, in `order`."""

    module: UpstreamModule
    span: tuple[int, int]
    rewrite: Callable[[str], str]
    # Whether it goes around the faulty code, and leaves that as it is.
    wraps: bool = False
    order: tuple[object, ...] = ()
    # A definition that the edit itself writes out.
    defines: Definition | None = None
    # A better name for it there than its own.
    name: str = ""

    @functools.cached_property
    def definitions(self) -> list[Definition]:
        return definitions_behind([self.rewrite(self.module.text[slice(*self.span)])])


def appending(
    module: UpstreamModule, text: str, wraps: bool = False, defines: Definition | None = None, name: str = ""
) -> Hunk:
    return Hunk(module, module.end, lambda _: f"\n\n{text}", wraps, defines=defines, name=name)


def deleting(target: Target) -> Hunk:
    module, (start, end) = locate(target)
    start = len(module.text[: module.start_of_statement_at(start)].rstrip("\n")) + 1
    return Hunk(module, (start, end), lambda _: "")


def replacing(target: Target, code: Definition) -> Hunk:
    """The function keeps its decorators and its name, and upstream's docstring unless `code` has one."""
    (module, theirs), text = function_at(target), marked(code)
    ours, lines = parse_statement(text), text.splitlines(keepends=True)
    if ast.get_docstring(theirs) and not ast.get_docstring(ours):
        docstring = textwrap.dedent(module.text[slice(*module.span_of(theirs.body[0]))])
        lines.insert(lines_before(ours.body[0], lines), textwrap.indent(docstring, "    "))
    text = "".join(lines[ours.lineno - 1 :]).replace(mark(code), theirs.name, 1)
    text = re.sub(r"\bself: \w+", "self", text, count=1)
    span = module.offset_of_line(theirs.lineno - 1), module.span_of(theirs)[1]
    return Hunk(module, span, lambda _: textwrap.indent(text, " " * theirs.col_offset))


def wrapping(target: Target, decorator: Definition) -> Hunk:
    module, function = function_at(target)
    start = module.span_of(function)[0]
    for outer in function.decorator_list:
        if _OUTER_DECORATOR.search(ast.unparse(outer).partition("(")[0]):
            start = module.offset_of_line(outer.end_lineno or 0)
    return Hunk(module, (start, start), lambda _: f"{' ' * function.col_offset}@{mark(decorator)}\n", wraps=True)


def function_at(target: Target) -> tuple[UpstreamModule, ast.FunctionDef]:
    module, _, qualname = target.partition(":")
    return upstream(module), definition_in(str(upstream(module).file), qualname)


def locate(target: Target) -> tuple[UpstreamModule, tuple[int, int]]:
    module, function = function_at(target)
    return module, module.span_of(function)
