"""Edits one of the library's files in memory: replaces or decorates its functions, and adds the imports for that."""

from __future__ import annotations

import ast
import functools
import importlib
import re
import textwrap
from pathlib import Path

from dtensor_fixes.export.definitions import (
    Definition,
    ExportError,
    Import,
    annotations_in,
    definitions_behind,
    imports_behind,
    imports_of,
    names_in,
    uses,
)
from dtensor_fixes.export.orphans import without_orphans
from dtensor_fixes.export.writing import format_import_block, format_imports, import_order, with_local_imports
from dtensor_fixes.patching import source

# These stay outermost, as at run time, where the patched function is what classes and op tables hold.
_OUTER_DECORATOR = re.compile(r"(staticmethod|classmethod)$|_?register")


class UpstreamFile:
    def __init__(self, module: str, helper_module: str) -> None:
        self.module, self._helper_module = module, helper_module
        self._namespace = vars(importlib.import_module(module))
        root = source.install_root(module) or ""
        self._library = Path(root, module.partition(".")[0])
        self._file = Path(source.module_file(root, module) or "")
        self.path = self._file.relative_to(root).as_posix()
        self.before = self._text = self._file.read_text(encoding="utf-8")
        self.imports = {each for statement in _leading_imports(self.before) for each in imports_of(statement)}
        self.helpers: list[Definition] = []
        self._new_imports: set[Import] = set()
        self._annotation_imports: set[Import] = set()

    def decorate(self, qualname: str, decorator: Definition, *its_helpers: Definition) -> None:
        self._import_helpers([decorator])
        self.helpers += its_helpers
        start, _, indent = self._locate(qualname)
        self._text = f"{self._text[:start]}{indent}@{decorator.name}\n{self._text[start:]}"

    def call_at_end(self, function: Definition, *its_helpers: Definition) -> None:
        self._import_helpers([function])
        self.helpers += its_helpers
        self._text += f"\n\n{function.name}()\n"

    def replace(self, qualname: str, function: Definition) -> None:
        used = uses(function.node)
        self._import_helpers(definitions_behind(function.module, used.all))
        missing = {each for each in imports_behind(function.module, used.all) if not self._has(function, each)}
        # A new top-level import from the library itself could close a cycle.
        late = {each for each in missing if each.package == self._library.name or each.binds in self._namespace}
        late -= imports_behind(function.module, used.when_defined)
        self._new_imports |= missing - late
        self._annotation_imports |= {
            each for each in late if each.binds in used.in_annotations and each.binds not in self._namespace
        }
        text = with_local_imports(function, late.__contains__)
        text = re.sub(rf"^def {function.name}\(", f"def {qualname.rpartition('.')[2]}(", text, count=1, flags=re.M)
        text = re.sub(r"\bself: \w+", "self", text, count=1)  # It is about to stand inside its class.
        if Import("__future__", "annotations") not in self.imports:
            imported = {each.binds for each in self.imports | self._new_imports}
            text = _quote_annotations(text, used.in_annotations - imported - set(self._namespace["__builtins__"]))
        start, end, indent = self._locate(qualname)
        self._text = self._text[:start] + textwrap.indent(text, indent) + self._text[end:]

    def remove_orphans(self) -> list[str]:
        """Removes the private functions that only replaced code called, and returns their names."""
        self._text, removed = without_orphans(self._file, self._library, self.before, self._text)
        return removed

    @property
    def after(self) -> str:
        lines = self._text.splitlines(keepends=True)
        statements = _leading_imports(self.before)  # Edits come after them.
        added: dict[int, list[Import]] = {}
        for wanted in self._new_imports:
            added.setdefault(_line_for(wanted, statements), []).append(wanted)
        blocks = {line: format_imports(imports) for line, imports in added.items()}
        if self._annotation_imports:
            last = max([*blocks, *(statement.end_lineno or 0 for statement in statements)], default=0)
            blocks[last] = format_import_block(set(added.get(last, ())), self._annotation_imports)
        for line in sorted(blocks, reverse=True):
            lines.insert(line, blocks[line])
        return "".join(lines)

    def _has(self, function: Definition, wanted: Import) -> bool:
        """Whether this file already has the same object under the same name."""
        ours = vars(importlib.import_module(function.module))
        return wanted.binds in self._namespace and (
            wanted.module == self.module or self._namespace[wanted.binds] is ours.get(wanted.binds)
        )

    def _import_helpers(self, helpers: list[Definition]) -> None:
        for helper in helpers:
            if helper.name in self._namespace:
                raise ExportError(f"{self.module} already has a {helper.name}; rename the one in {helper.module}")
            self.helpers.append(helper)
            self._new_imports.add(Import(self._helper_module, helper.name))

    def _locate(self, qualname: str) -> tuple[int, int, str]:
        """The span of a function, less its outer decorators and the comments that follow it, and its indentation."""
        found = source.find_function(self._text, qualname)
        if found is None:
            raise ExportError(f"{self.path} does not define {qualname}")
        node, lines = found.node, self._text[found.start : found.end].splitlines(keepends=True)
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        outer = [each for each in node.decorator_list if _OUTER_DECORATOR.search(ast.unparse(each).partition("(")[0])]
        if node.col_offset and [argument.arg for argument in node.args.args[:1]] == ["self"]:
            outer = []  # As at run time, a static method that takes `self` becomes a plain one.
        skipped = (outer[-1].end_lineno or 0) - first_line + 1 if outer else 0
        start, end = (len("".join(lines[:count])) for count in (skipped, (node.end_lineno or 0) - first_line + 1))
        return found.start + start, found.start + end, " " * node.col_offset


@functools.cache
def _leading_imports(text: str) -> list[ast.stmt]:
    """The top-level imports that come before the first function or class."""
    imports = []
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            break
        if imports_of(statement):
            imports.append(statement)
    return imports


def _line_for(wanted: Import, statements: list[ast.stmt]) -> int:
    """How many lines come before a new import, so that sorted imports stay sorted."""
    line = statements[0].lineno - 1 if statements else 0
    for statement in statements:
        first = imports_of(statement)[0]
        if first.module == "__future__" or (first.package and import_order(first) <= import_order(wanted)):
            line = statement.end_lineno or line
    return line


def _quote_annotations(text: str, undefined: set[str]) -> str:
    """Quotes the annotations that use a name which may not exist yet when the function is defined."""
    lines = [line.encode() for line in text.splitlines(keepends=True)]  # The parser counts columns in bytes.
    for node in sorted(annotations_in(ast.parse(text)), key=lambda each: (each.lineno, each.col_offset), reverse=True):
        if names_in(node) & undefined and not isinstance(node, ast.Constant):
            first, last = node.lineno - 1, (node.end_lineno or 0) - 1
            quoted = f'"{ast.unparse(node)}"'.encode()
            lines[first : last + 1] = [lines[first][: node.col_offset] + quoted + lines[last][node.end_col_offset :]]
    return b"".join(lines).decode()
