"""Applies edits to the library's files in memory, and makes unified diffs of the results."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections.abc import Iterable, Mapping

from dtensor_fixes.export.definitions import Definition, ExportError
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.formatting import formatted
from dtensor_fixes.export.layout import lay_out
from dtensor_fixes.export.linking import linked
from dtensor_fixes.export.orphans import without_orphans
from dtensor_fixes.export.symbols import marked
from dtensor_fixes.export.upstream import UpstreamModule

Files = Mapping[UpstreamModule, str]
# A span, its rank among those with that span, and its new text.
_Piece = tuple[tuple[int, int], tuple[object, ...], str]


class Editor:
    """Knows all the edits of one library beforehand, so that a helper has one place whichever of them are made."""

    def __init__(self, edits: Iterable[Hunk]) -> None:
        self._places = lay_out(edits)
        self._edited = functools.cache(self._edit_file)

    def files_with(self, edits: Iterable[Hunk], helpers: Iterable[Definition] = ()) -> Files:
        edits = sorted(dict.fromkeys(edits), key=lambda edit: (edit.span, edit.order))
        needed = {*helpers, *(each for edit in edits for each in edit.definitions)} - {edit.defines for edit in edits}
        ordered = sorted(needed, key=lambda definition: definition.order)
        modules = {edit.module for edit in edits} | {self._places[each].module for each in ordered}
        return {
            module: self._edited(
                module,
                tuple(edit for edit in edits if edit.module is module),
                tuple(each for each in ordered if self._places[each].module is module),
            )
            for module in sorted(modules, key=lambda module: module.path)
        }

    def _edit_file(self, module: UpstreamModule, edits: tuple[Hunk, ...], helpers: tuple[Definition, ...]) -> str:
        pieces: list[_Piece] = []
        for helper in helpers:
            place = self._places[helper]
            text = f"\n\n{marked(helper)}" if place.offset == module.end[0] else f"{marked(helper)}\n\n"
            pieces.append(((place.offset, place.offset), place.order, text))
        # The shortest first: an expression may be edited inside a statement that another edit keeps.
        by_length = sorted(edits, key=lambda edit: edit.span[1] - edit.span[0])
        for span, of_span in itertools.groupby(by_length, key=lambda edit: edit.span):
            if span[0] == span[1]:
                at_span = list(of_span)
                # Decorators come below the helpers, and the last to be applied is on top.
                for position, edit in enumerate(at_span):
                    is_decorator = edit.wraps and span != module.end
                    pieces.append((span, ("~", -position) if is_decorator else edit.order, edit.rewrite("")))
            else:
                inner = [piece for piece in pieces if span[0] < piece[0][1] and piece[0][0] < span[1]]
                text = functools.reduce(lambda text, edit: edit.rewrite(text), of_span, _joined(module, span, inner))
                if not all("".join(new.split()) in "".join(text.split()) for _, _, new in inner):
                    raise ExportError(f"an edit of {module.path} takes away the place of another")
                pieces = [*(piece for piece in pieces if piece not in inner), (span, (), text)]

        text = linked(_joined(module, (0, len(module.text)), pieces), module, self._places)
        text = without_orphans(module.file, module.root / module.package, module.text, text)
        return formatted(module.text, text, module.package)


def _joined(module: UpstreamModule, span: tuple[int, int], pieces: list[_Piece]) -> str:
    """The text of `span`, with `pieces` in their places."""
    parts, position = [], span[0]
    for (start, end), _, text in sorted(pieces, key=lambda piece: piece[:2]):
        if start < position or end > span[1]:
            raise ExportError(f"two edits of {module.path} overlap")
        parts += [module.text[position:start], text]
        position = end
    return "".join(parts) + module.text[position : span[1]]


def diff_between(before: Files, after: Files) -> str:
    """A file that `before` lacks is as it was installed."""
    diffs = []
    for module, new in after.items():
        old = before.get(module, module.text)
        if old != new:
            paths = f"a/{module.path}", f"b/{module.path}"
            hunks = difflib.unified_diff(old.splitlines(keepends=True), new.splitlines(keepends=True), *paths)
            diffs += [f"diff --git {' '.join(paths)}\n", *hunks]
    return "".join(diffs)
