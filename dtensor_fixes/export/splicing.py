"""The change in source for an `Edit`: the same splice as at run time, made in text so that comments are kept."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

from dtensor_fixes.export.definitions import Definition, ExportError
from dtensor_fixes.export.edits import Hunk, function_at
from dtensor_fixes.export.symbols import marked
from dtensor_fixes.export.syntax import lines_before, parse_statement, replaced, source_of, text_of_body
from dtensor_fixes.export.upstream import UpstreamModule
from dtensor_fixes.patching.places import code_of, find_place, statements_in
from dtensor_fixes.patching.record import Edit
from dtensor_fixes.patching.splice import NEXT_ITERATION, ORIGINAL

_NEED_NO_PARENTHESES = (
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.Call,
    ast.Constant,
    ast.JoinedStr,
    ast.List,
    ast.ListComp,
)


def spliced(edit: Edit, code: Definition | None) -> Iterator[Hunk]:
    module, function = function_at(edit.target)
    place, text = find_place(function, edit.anchor), text_of_body(marked(code)) if code else ""
    if isinstance(place, ast.expr):
        assert code is not None
        around = [statement for statement in statements_in(function.body) if statement.lineno <= place.lineno][-1]
        if comments := re.match(r"(?:#.*\n)*", text)[0]:  # type: ignore[index]
            start = module.span_of(around)[0]
            yield Hunk(module, (start, start), lambda _: textwrap.indent(comments, " " * around.col_offset))
        is_operand = any(place in _operands_of(node) for node in ast.walk(around))
        yield Hunk(module, module.exact_span_of(place), lambda old: _expression(code, place, old, is_operand))
        return
    if module.lines[place.lineno - 1].lstrip().startswith("elif"):
        raise ExportError(f"{edit.target}: of an elif, only the condition and what is inside can be edited")
    if text.strip() == "pass" and edit.position != "replace":
        return  # The edit only notes an effect.
    indent, span = " " * place.col_offset, _span_for(edit, place, module, has_comment=not text or text[0] == "#")
    yield Hunk(module, span, lambda old: textwrap.indent(_statements(text, old), indent))


def _span_for(edit: Edit, place: ast.stmt, module: UpstreamModule, has_comment: bool) -> tuple[int, int]:
    """Upstream's comment on a statement goes with it, unless the replacement has none of its own."""
    (start, end), comment = module.span_of(place), module.offset_of_line(lines_before(place, module.lines))
    if edit.position == "replace":
        return comment if has_comment else start, end
    return (comment, comment) if edit.position == "before" else (end, end)


def _statements(text: str, old: str) -> str:
    text = text.replace(f"{NEXT_ITERATION}()", "continue")
    stand_in = re.compile(rf"^( *){ORIGINAL}\(\)\n", flags=re.M)
    return stand_in.sub(lambda match: textwrap.indent(textwrap.dedent(old), match[1]), text)


def _expression(code: Definition, place: ast.expr, old: str, is_operand: bool) -> str:
    text = marked(code)
    value = code_of(parse_statement(text))[0].value  # type: ignore[attr-defined]
    operands = [operand for node in ast.walk(value) for operand in _operands_of(node)]
    stand_ins = [node for node in ast.walk(value) if isinstance(node, ast.Name) and node.id == ORIGINAL]
    text = replaced(text, {node: _enclosed(old, place, node in operands) for node in stand_ins})
    value = code_of(parse_statement(text))[0].value  # type: ignore[attr-defined]
    return _enclosed(source_of(text, value), value, is_operand)


def _operands_of(node: ast.AST) -> list[ast.AST]:
    """The children that would bind to their neighbours without parentheses."""
    is_operator = isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.Compare | ast.IfExp | ast.Starred)
    if is_operator:
        return list(ast.iter_child_nodes(node))
    return [node.value] if isinstance(node, ast.Attribute | ast.Subscript) else []


def _enclosed(text: str, node: ast.expr, is_operand: bool) -> str:
    needs_parentheses = (is_operand or "\n" in text) and not isinstance(node, _NEED_NO_PARENTHESES)
    return f"({text})" if needs_parentheses else text
