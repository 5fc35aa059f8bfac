"""One change to one place in the library's source, and the edits for patches that name a function."""

from __future__ import annotations

import ast
import dataclasses
import functools
import re
import textwrap
from collections.abc import Callable

from dtensor_fixes.export.definitions import Definition, ExportError
from dtensor_fixes.export.inlining import CannotInline, Function, inlined, with_body_of
from dtensor_fixes.export.symbols import definitions_behind, mark, marked
from dtensor_fixes.export.syntax import code_of, parse_statement
from dtensor_fixes.export.upstream import UpstreamModule, upstream
from dtensor_fixes.patching.record import Target

# These stay outermost, as at run time, where the patched function is what classes and op tables hold.
_OUTER_DECORATOR = re.compile(r"(staticmethod|classmethod)$|_?register")


@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """`rewrite` maps the text of the span to marked text. Edits of one span follow each other, in `order`."""

    module: UpstreamModule
    span: tuple[int, int]
    rewrite: Callable[[str], str]
    summary: str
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
    module: UpstreamModule,
    text: str,
    summary: str,
    wraps: bool = False,
    defines: Definition | None = None,
    name: str = "",
) -> Edit:
    return Edit(module, module.end, lambda _: f"\n\n{text}", summary, wraps, defines=defines, name=name)


def deleting(target: Target) -> Edit:
    module, (start, end) = locate(target)
    start = len(module.text[: module.start_of_statement_at(start)].rstrip("\n")) + 1
    return Edit(module, (start, end), lambda _: "", f"Removes `{name_of(target)}`")


def replacing(target: Target, code: Definition) -> Edit:
    def rewrite(text: str) -> str:
        try:
            return with_body_of(Function(marked(code)), Function(text))
        except CannotInline as reason:
            raise ExportError(f"{code.binds} cannot take the place of {target}: {reason}") from None

    return Edit(*locate(target), rewrite, f"Rewrites `{name_of(target)}`")


def redesigning(target: Target, code: Definition) -> Edit:
    """A replacement that also takes away what upstream says of the function."""
    edit = replacing(target, code)
    module, (start, end) = locate(target)
    comments = re.search(r"(?:^ *#.*\n)*\Z", module.text[:start], flags=re.M)
    ours = Function(marked(code))

    def rewrite(text: str) -> str:
        function = Function(edit.rewrite(re.sub(r"\A(?: *#.*\n)*", "", text)))
        first = function.node.body[0]
        signature = function.lines[: first.lineno - 1] if first not in function.code else [function.head]
        docstring = textwrap.indent(ours.text_of(ours.node.body[:1]), function.indent)
        return "".join([*signature, docstring, function.text.removeprefix(function.head)])

    return dataclasses.replace(edit, span=(comments.start() if comments else start, end), rewrite=rewrite)


def wrapping(target: Target, decorator: Definition) -> Edit:
    """The wrapper's code inside the target if that can be done, and otherwise the decorator above it."""
    match code_of(outer := parse_statement(marked(decorator))):
        case [ast.FunctionDef(name=name) as wrapper, ast.Return(value=ast.Name(id=returned))] if name == returned:
            text = textwrap.dedent(Function(marked(decorator)).text_of([wrapper]))
            # In a plain library, the docstring is about the decorator, of which nothing remains.
            if decorator.module.endswith(".patch") and (docstring := ast.get_docstring(outer)):
                text = _with_opening_comment(Function(text), docstring)
            if edit := inlining(target, Function(text), outer.args.args[0].arg):
                return edit
    return decorating(target, mark(decorator), f"Wraps `{name_of(target)}` in a decorator")


def inlining(target: Target, wrapper: Function, original: str) -> Edit | None:
    module, span = locate(target)

    @functools.cache
    def rewrite(text: str) -> str:
        return inlined(wrapper, original, Function(text))

    try:
        rewrite(module.text[slice(*span)])
    except CannotInline:
        return None
    return Edit(module, span, rewrite, f"Changes `{name_of(target)}`")


def decorating(target: Target, decorator: str, summary: str) -> Edit:
    def rewrite(text: str) -> str:
        function = Function(text)
        names = [(each, ast.unparse(each).partition("(")[0]) for each in function.node.decorator_list]
        line = max((each.end_lineno or 0 for each, name in names if _OUTER_DECORATOR.search(name)), default=0)
        function.lines.insert(line, f"{' ' * function.node.col_offset}@{decorator}\n")
        return "".join(function.lines)

    return Edit(*locate(target), rewrite, summary, wraps=True)


def _with_opening_comment(function: Function, comment: str) -> str:
    lines = textwrap.fill(comment, 80, initial_indent="    # ", subsequent_indent="    # ")
    return f"{function.head}{lines}\n{function.text.removeprefix(function.head)}"


def locate(target: Target) -> tuple[UpstreamModule, tuple[int, int]]:
    module, _, qualname = target.partition(":")
    return upstream(module), upstream(module).span_of_function(qualname)


def name_of(target: Target) -> str:
    return target.replace(":", ".")
