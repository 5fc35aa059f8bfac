"""Marks each global name in the project's code with what it means, so that the code can be moved into any file.

`Plan` becomes `Plan__7__`. Once a file has all of its new code, `linking` imports and names what the marks stand for.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterable

from dtensor_fixes.export.definitions import Definition, ExportError, Import, resolve
from dtensor_fixes.export.syntax import annotations_in, free_names, parse_statement, replaced, source_of

Symbol = Definition | Import

# What the project spells for itself, so as to work without torch or on every release.
_TORCHS_OWN = {
    "Integer": Import("torch.types", "IntLikeType"),
    "Size": Import("torch.types", "IntLikeType"),
    "depends_on_data": Import("torch.fx.experimental.symbolic_shapes", "has_free_unbacked_symbols"),
    "is_known": Import("torch.fx.experimental.symbolic_shapes", "guard_or_false"),
    "OffsetMode": Import("torch.distributed.tensor.placement_types", "_StridedShardOffsetMode"),
}

# Modules of operators, such as `torch._refs`, define functions of these names.
OFTEN_SHADOWED = {name: Import("builtins", name) for name in ("abs", "all", "any", "max", "min", "pow", "round", "sum")}

_MARK = re.compile(r"\b[^\W\d]\w*?__(\d+)__\b")
_NUMBER_OF_MARK = re.compile(r"__(\d+)__\b")  # Quicker to search for.
_symbols: list[Symbol] = []


@functools.cache
def mark(symbol: Symbol) -> str:
    _symbols.append(symbol)
    return f"{symbol.binds}__{len(_symbols) - 1}__"


def symbol_of(name: str) -> Symbol | None:
    match = _MARK.fullmatch(name)
    return _symbols[int(match[1])] if match else None


def symbols_in(text: str) -> list[Symbol]:
    return list(dict.fromkeys(_symbols[int(number)] for number in _NUMBER_OF_MARK.findall(text)))


def unmarked(text: str, name_of: Callable[[Symbol], str]) -> str:
    lines = text.splitlines(keepends=True)
    return "".join(
        _MARK.sub(lambda match: name_of(_symbols[int(match[1])]), line) if "__" in line else line for line in lines
    )


def aten_mark() -> str:
    return f"{mark(Import('torch'))}.ops.aten"


@functools.cache
def marked(definition: Definition) -> str:
    """The definition's text with marks. Type aliases are spelt out, since their names could not all be imported."""
    text = definition.text
    quoted = [each for each in annotations_in(ast.parse(text)) if isinstance(each, ast.Constant) and each.value]
    text = replaced(text, {each: str(each.value) for each in quoted})
    tree = ast.parse(text)
    in_annotations = set(free_names(annotations_in(tree)))
    is_alias = _aliased_type(definition) is not None
    marks = {}
    for name in free_names([tree]):
        if source_of(text, name) != name.id:
            raise ExportError(f"{definition.module}: {name.id} cannot be found; is it in an f-string of several lines?")
        if meanings := resolve(definition.module, name.id):
            is_type = name in in_annotations or (is_alias and isinstance(name.ctx, ast.Load))
            marks[name] = _spelling(_meaning_at(name, text, meanings), is_type)
        elif name.id in OFTEN_SHADOWED:
            marks[name] = mark(OFTEN_SHADOWED[name.id])
    text = replaced(text, marks)
    return re.sub(rf"^(def|class) {definition.binds}\b", rf"\1 {mark(definition)}", text, count=1, flags=re.M)


def definitions_behind(texts: Iterable[str]) -> list[Definition]:
    """Every definition that marked code reaches, in an order in which they can stand in one module."""
    found: set[Definition] = set()
    pending = list(texts)
    while pending:
        new = {symbol for symbol in symbols_in(pending.pop()) if isinstance(symbol, Definition)} - found
        found |= new
        pending += map(marked, new)
    return sorted(found, key=lambda definition: definition.order)


def _meaning_at(name: ast.Name, text: str, meanings: list[Symbol]) -> Symbol:
    """`torch` in `torch.fx.Node` stands for `import torch.fx`, if the module has that."""
    last = meanings[-1]
    if not isinstance(last, Import) or last.name or last.alias:
        return last
    rest = text.splitlines()[name.lineno - 1].encode()[name.col_offset :].decode()
    return max((each for each in meanings if rest.startswith(each.module)), default=Import(last.package))


def _spelling(symbol: Symbol, is_type: bool) -> str:
    if isinstance(symbol, Import):
        return mark(symbol)
    if symbol.binds in _TORCHS_OWN and _TORCHS_OWN[symbol.binds].load() is not None:
        return mark(_TORCHS_OWN[symbol.binds])
    if symbol.binds == "aten":
        return aten_mark()
    if is_type and _aliased_type(symbol) is not None:
        return ast.unparse(parse_statement(marked(symbol)).value)
    return mark(symbol)


def _aliased_type(definition: Definition) -> ast.expr | None:
    match parse_statement(definition.text):
        case ast.Assign(value=value) | ast.AnnAssign(value=value) if re.match("_?[A-Z][a-z]", definition.binds):
            return None if isinstance(value, ast.Call) else value
    return None
