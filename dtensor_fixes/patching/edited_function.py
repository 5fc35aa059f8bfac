"""A function whose code is swapped for one with edits in it. Every reference to it sees that, and no frame is added."""

from __future__ import annotations
import __future__

import ast
import builtins
import functools
import linecache
import sys
from types import CodeType, FunctionType
from typing import Any

from dtensor_fixes.patching.places import nodes_in
from dtensor_fixes.patching.provenance import function_defined_in, has_code_from_its_file
from dtensor_fixes.patching.record import Edit, Target
from dtensor_fixes.patching.site import Layer, distinct, owner_and_name
from dtensor_fixes.patching.source import definition_in
from dtensor_fixes.patching.splice import ORIGINAL, rename, splice, variables_of


class EditedFunction:
    """`add` and `remove` only take note, so that a function which many fixes edit is compiled once for them all."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.module, _, self._qualname = target.partition(":")
        self.layers: list[Layer] = []
        # With its stock code. Earlier ones are from before a reload, and may still be in use.
        self._functions: dict[FunctionType, CodeType] = {}

    def intruder(self) -> str | None:
        """Describes what stands in the function's place, if that does not lead to it."""
        if self._find() is not None:
            return None
        code = getattr(self._attribute(), "__code__", None)
        return f"{code.co_name} in {code.co_filename}" if code else repr(self._attribute())

    def was_reloaded(self) -> bool:
        return bool(self.layers) and self._find() not in (None, *self._functions)

    def add(self, layers: list[Layer]) -> None:
        if (function := self._find()) is not None:
            self._functions.setdefault(function, function.__code__)
        if not self._functions:
            raise LookupError(f"nothing leads to the code of {self.target}")
        self.layers = [*(other for other in self.layers if other not in layers), *layers]

    def remove(self, fix_id: str) -> None:
        self.layers = [layer for layer in self.layers if layer.fix_id != fix_id]

    def code_with(self, layers: list[Layer]) -> dict[FunctionType, CodeType]:
        """The code to swap in. Code that another library has swapped in since is left as it is."""
        codes = {}
        for function in filter(has_code_from_its_file, self._functions):
            stock = self._functions[function]
            codes[function] = self._compile(function, stock, distinct(layers)) if layers else stock
        return codes

    def fix_to_blame(self) -> str:
        """For edits that do not compile: the first fix whose edits do not go with those of the fixes before it."""
        fix_ids = list(dict.fromkeys(layer.fix_id for layer in self.layers))
        for count, fix_id in enumerate(fix_ids[:-1], start=1):
            try:
                self.code_with([layer for layer in self.layers if layer.fix_id in fix_ids[:count]])
            except Exception:
                return fix_id
        return fix_ids[-1]

    def _attribute(self) -> Any:
        owner, name = owner_and_name(self.target)
        return vars(owner).get(name)

    def _find(self) -> FunctionType | None:
        return function_defined_in(sys.modules[self.module], self._qualname.rpartition(".")[2], self._attribute())

    def _compile(self, function: FunctionType, stock: CodeType, layers: list[Layer]) -> CodeType:
        tree, edits = definition_in(function.__globals__["__file__"], self._qualname), []
        for layer in layers:
            assert isinstance(layer.patch, Edit)
            code = None
            if layer.code is not None:
                code = definition_in(layer.code.__globals__["__file__"], layer.code.__name__)
                nodes = nodes_in(code.body)
                _lend_globals(code, nodes, layer.code, function, stock)
                _number_lines_after_file(code, nodes, layer, stock.co_filename)
            edits.append((layer.patch, code))
        splice(tree, edits)
        return _code_like(stock, tree, class_name=self._qualname.rpartition(".")[0])


def _lend_globals(code: ast.FunctionDef, nodes: list[Any], ours: Any, function: FunctionType, stock: CodeType) -> None:
    """The code will run with the target's globals, so the names that mean something else there get a prefix.

    They stay after a revert, since another thread may still be running the edited code.
    """
    own = {ORIGINAL, *variables_of([code.args, *code.body])}
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - own
    meanings = {name: ours.__globals__.get(name, getattr(builtins, name, None)) for name in used}
    theirs, their_variables = function.__globals__, {*stock.co_varnames, *stock.co_cellvars, *stock.co_freevars}
    foreign = {
        name: value
        for name, value in meanings.items()
        if name in their_variables or theirs.get(name, getattr(builtins, name, None)) is not value
    }
    prefix = f"_{ours.__module__.replace('.', '_')}_"
    rename(nodes, foreign, prefix)
    theirs.update({prefix + name: value for name, value in foreign.items()})


@functools.cache
def _shift_of(filename: str, source: str, first: int, last: int, fix_id: str) -> int:
    lines = list(linecache.getlines(filename))
    shift = len(lines) - (first - 1)
    lines += [f"{line.rstrip()}  # {fix_id}\n" for line in linecache.getlines(source)[first - 1 : last]]
    linecache.cache[filename] = (0, None, lines, filename)  # With no time of change, the entry is never refreshed.
    return shift


def _number_lines_after_file(code: ast.FunctionDef, nodes: list[Any], layer: Layer, filename: str) -> None:
    """Code has one file. So upstream's lines keep their numbers, and tracebacks find ours after the last of them."""
    source = layer.code.__globals__["__file__"]
    shift = _shift_of(filename, source, code.lineno, code.end_lineno, layer.fix_id)
    for node in nodes:
        if hasattr(node, "lineno"):
            node.lineno += shift
            node.end_lineno += shift


def _code_like(stock: CodeType, tree: ast.FunctionDef, class_name: str) -> CodeType:
    """Compiles `tree` where it has the closure of `stock`, such as the cell that `super()` reads."""
    cells = ", ".join(stock.co_freevars)
    scopes = f"def scope({cells}):\n    " + (f"class {class_name}: pass" if class_name else "pass")
    module = ast.parse(scopes)
    innermost: Any = module.body[0].body[0] if class_name else module.body[0]  # type: ignore[attr-defined]
    innermost.body = [tree]
    # A function that names itself, or a method that names its class, must go on finding that among the globals.
    scope_body = module.body[0].body  # type: ignore[attr-defined]
    scope_body.insert(0, ast.copy_location(ast.Global([class_name or tree.name]), tree))
    if cells:  # An edit may have taken away the last use of one.
        tree.body += ast.increment_lineno(ast.parse(f"if False: {cells}"), tree.lineno - 1).body
    flags = stock.co_flags & __future__.annotations.compiler_flag
    code = compile(module, stock.co_filename, "exec", flags, dont_inherit=True)
    for name in filter(None, ["scope", class_name, tree.name]):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
    return code.replace(co_qualname=stock.co_qualname) if sys.version_info >= (3, 11) else code
