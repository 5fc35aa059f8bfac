"""Entries that fixes put into a library's tables, such as those of sharding strategies and kernels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from dtensor_fixes.patching.torch_state import copied_tables

# A table, a key and the value for it. None stands for no entry.
Entry = tuple[dict[Any, Any], Any, Any]


class _Change(NamedTuple):
    fix_id: str
    table: dict[Any, Any]
    before: Any
    after: Any


class TableEntries:
    def __init__(self) -> None:
        # For each table and key, the changes from first to last.
        self._changes: dict[tuple[int, Any], list[_Change]] = {}

    def add(self, fix_id: str, entries: Iterable[Entry]) -> None:
        for table, key, value in entries:
            self._changes.setdefault((id(table), key), []).append(_Change(fix_id, table, table.get(key), value))
            _assign(table, key, value)

    def remove(self, fix_id: str) -> None:
        """Puts back what the fix displaced. An entry that another fix or library has set since stays."""
        for (_, key), changes in self._changes.items():
            for position in reversed(range(len(changes))):
                if changes[position].fix_id != fix_id:
                    continue
                change = changes.pop(position)
                if position < len(changes):
                    if changes[position].before is change.after:
                        changes[position] = changes[position]._replace(before=change.before)
                elif change.table.get(key) is change.after:
                    _assign(change.table, key, change.before)
                    for copy in copied_tables():
                        if key in copy and copy[key] is change.after:
                            _assign(copy, key, change.before)


def _assign(table: dict[Any, Any], key: Any, value: Any) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
