"""What export needs to know about a module of the installed library."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import re
import sys
from pathlib import Path

from dtensor_fixes.export.definitions import Import
from dtensor_fixes.export.syntax import lines_before
from dtensor_fixes.patching.source import install_root, module_file

_TOP_LEVEL_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)", re.MULTILINE)


class UpstreamModule:
    """Spans are pairs of offsets into `text`, and hold whole lines."""

    def __init__(self, name: str) -> None:
        self.name, self.package = name, name.partition(".")[0]
        self.namespace = vars(importlib.import_module(name))
        self.root = Path(install_root(name) or "")
        self.file = Path(module_file(str(self.root), name) or "")
        self.path = self.file.relative_to(self.root).as_posix()
        self.text = self.file.read_text(encoding="utf-8")
        self.lines = self.text.splitlines(keepends=True)
        self.statements = ast.parse(self.text).body
        self.words = set(re.findall(r"\w+", self.text))
        self.end = len(self.text), len(self.text)

    def span_of(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
        return self.offset_of_line(first - 1), self.offset_of_line(node.end_lineno or 0)

    def exact_span_of(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        """This one holds no whole lines."""
        ends = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset)
        start, end = (
            self.offset_of_line(line - 1) + len(self.lines[line - 1].encode()[:column].decode())
            for line, column in ends
        )
        return start, end

    def start_of_statement_at(self, offset: int) -> int:
        """Where helpers go for code at `offset`: above the top-level statement that it is in, and its comments."""
        line = self.text.count("\n", 0, offset) + 1
        statement = next((each for each in self.statements if (each.end_lineno or 0) >= line), None)
        return offset if statement is None else self.offset_of_line(lines_before(statement, self.lines))

    def has(self, wanted: Import) -> bool:
        """Whether the name is bound here already, to the same object."""
        is_submodule = not (wanted.name or wanted.alias) and wanted.module != wanted.package
        is_bound = wanted.binds in self.namespace and self.namespace[wanted.binds] is wanted.load()
        return is_bound and (not is_submodule or self.can_import(wanted.module))

    def can_import(self, module: str) -> bool:
        """Whether an import at the top can neither close a cycle nor load anything more."""
        if module == "torch" or module.partition(".")[0] in sys.stdlib_module_names:
            return True
        importlib.import_module(module)
        if load_order(module) < load_order("torch") < load_order(self.name):
            return True
        if load_order(module) > load_order(self.name) or self.name.startswith(module + "."):
            return False
        # Sorted in among the others, a new import could enter a cycle at a point from which it does not resolve.
        is_named = module in _imports_at_top(self.name, only_opening=True)
        return is_named or (module in _reached_from(self.name) and not _is_in_cycle(module))

    def offset_of_line(self, line: int) -> int:
        return sum(map(len, self.lines[:line]))


@functools.cache
def upstream(module: str) -> UpstreamModule:
    return UpstreamModule(module)


def load_order(module: str) -> int:
    """Python moves a module to the end of `sys.modules` when it has finished importing.

    Positions shift when an earlier entry is removed, so they are not cached.
    """
    return list(sys.modules).index(module)


def _is_in_cycle(module: str) -> bool:
    return module in _reached_from(module)


@functools.cache
def _reached_from(module: str) -> set[str]:
    """The library's modules that have been imported by the end of this one's opening imports."""
    found: set[str] = set()
    pending = [module]
    while pending:
        name = pending.pop()
        new = _imports_at_top(name, only_opening=name == module) - found
        found |= new
        # The packages that hold the module are still being imported when it runs.
        pending += [
            each for each in new if each.startswith(module.partition(".")[0]) and not module.startswith(each + ".")
        ]
    return found


@functools.cache
def _imports_at_top(module: str, only_opening: bool) -> set[str]:
    path = module_file(install_root(module) or "", module)
    if path is None:
        return set()
    package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
    text = Path(path).read_text(encoding="utf-8")
    names = _TOP_LEVEL_IMPORT.findall(re.split(r"\n(?:def|class) ", text)[0] if only_opening else text)
    return {importlib.util.resolve_name(name, package) for name in names}
