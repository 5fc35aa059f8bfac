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

from dtensor_fixes.patching.provenance import function_defined_in, has_code_from_its_file
from dtensor_fixes.patching.record import Edit, Target
from dtensor_fixes.patching.site import Layer, distinct
from dtensor_fixes.patching.source import definition_in
from dtensor_fixes.patching.splice import ORIGINAL, check_fit, rename, splice, variables_of


class EditedFunction:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.module, _, self._qualname = target.partition(":")
        self.layers: list[Layer] = []
        # With its stock code. Earlier ones are from before a reload, and may still be in use.
        self._functions: dict[FunctionType, CodeType] = {}
        self._codes: dict[tuple[FunctionType, tuple[Any, ...]], CodeType] = {}

    def check_fit(self, layers: list[Layer]) -> None:
        """For a fix that is forced. Recognition, or the recording of fingerprints, has checked the others."""
        tree = definition_in(sys.modules[self.module].__file__ or "", self._qualname)
        for layer in layers:
            assert isinstance(layer.patch, Edit)
            check_fit(tree, layer.patch, _definition_of(layer))

    def intruder(self) -> str | None:
        """Describes what stands in the function's place, if that does not lead to it."""
        if self._find() is not None:
            return None
        code = getattr(self._attribute(), "__code__", None)
        return f"{code.co_name} in {code.co_filename}" if code else repr(self._attribute())

    def was_reloaded(self) -> bool:
        return bool(self.layers) and self._find() not in (None, *self._functions)

    def add(self, layers: list[Layer]) -> None:
        """In one swap, since the edits of a fix rely on each other and another thread may be calling."""
        if (function := self._find()) is not None:
            self._functions.setdefault(function, function.__code__)
        if not self._functions:
            raise LookupError(f"nothing leads to the code of {self.target}")
        self._set_layers([*(other for other in self.layers if other not in layers), *layers])

    def remove(self, fix_id: str) -> None:
        self._set_layers([layer for layer in self.layers if layer.fix_id != fix_id])

    def _set_layers(self, layers: list[Layer]) -> None:
        # Code that another library has swapped in since is left as it is.
        functions, edits = list(filter(has_code_from_its_file, self._functions)), distinct(layers)
        codes = [self._code_with(function, edits) for function in functions]
        for function, code in zip(functions, codes):
            function.__code__ = code
        self.layers = layers

    def _code_with(self, function: FunctionType, layers: list[Layer]) -> CodeType:
        """Many fixes bring the same edits, and compiling those again for each would slow the import."""
        key = function, tuple((layer.patch, layer.code) for layer in layers)
        if layers and key not in self._codes:
            self._codes[key] = self._compile(function, self._functions[function], layers)
        return self._codes[key] if layers else self._functions[function]

    def _attribute(self) -> Any:
        *classes, name = self._qualname.split(".")
        return vars(functools.reduce(getattr, classes, sys.modules[self.module])).get(name)

    def _find(self) -> FunctionType | None:
        return function_defined_in(sys.modules[self.module], self._qualname.rpartition(".")[2], self._attribute())

    def _compile(self, function: FunctionType, stock: CodeType, layers: list[Layer]) -> CodeType:
        tree, edits = definition_in(function.__globals__["__file__"], self._qualname), []
        for layer in layers:
            assert isinstance(layer.patch, Edit)
            if (code := _definition_of(layer)) is not None:
                _lend_globals(code, layer.code, function, stock)
                _number_lines_after_file(code, layer, stock.co_filename)
            edits.append((layer.patch, code))
        splice(tree, edits)
        return _code_like(stock, tree, class_name=self._qualname.rpartition(".")[0])


def _definition_of(layer: Layer) -> ast.FunctionDef | None:
    return definition_in(layer.code.__globals__["__file__"], layer.code.__name__) if layer.code else None


def _lend_globals(code: ast.FunctionDef, ours: Any, function: FunctionType, stock: CodeType) -> None:
    """The code will run with the target's globals, so the names that mean something else there get a prefix.

    They stay after a revert, since another thread may still be running the edited code.
    """
    own = {ORIGINAL, *variables_of([code.args, *code.body])}
    used = {node.id for statement in code.body for node in ast.walk(statement) if isinstance(node, ast.Name)} - own
    meanings = {name: ours.__globals__.get(name, getattr(builtins, name, None)) for name in used}
    theirs, their_variables = function.__globals__, {*stock.co_varnames, *stock.co_cellvars, *stock.co_freevars}
    foreign = {
        name: value
        for name, value in meanings.items()
        if name in their_variables or theirs.get(name, getattr(builtins, name, None)) is not value
    }
    prefix = f"_{ours.__module__.replace('.', '_')}_"
    rename(code, foreign, prefix)
    theirs.update({prefix + name: value for name, value in foreign.items()})


@functools.cache
def _shift_of(filename: str, source: str, first: int, last: int, fix_id: str) -> int:
    lines = list(linecache.getlines(filename))
    shift = len(lines) - (first - 1)
    lines += [f"{line.rstrip()}  # {fix_id}\n" for line in linecache.getlines(source)[first - 1 : last]]
    linecache.cache[filename] = (0, None, lines, filename)  # With no time of change, the entry is never refreshed.
    return shift


def _number_lines_after_file(code: ast.FunctionDef, layer: Layer, filename: str) -> None:
    """Code has one file. So upstream's lines keep their numbers, and tracebacks find ours after the last of them."""
    source = layer.code.__globals__["__file__"]
    ast.increment_lineno(code, _shift_of(filename, source, code.lineno, code.end_lineno, layer.fix_id))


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
