"""Rebinds the names that `from module import function` has bound in other modules."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

# The new function for each old one, by the old one's id.
Swaps = dict[int, Callable[..., Any]]


def rebind_in_tables(tables: Iterable[dict[Any, Any]], swaps: Swaps) -> None:
    for table in tables:
        for key in _keys_holding(table, swaps):
            table[key] = swaps[id(table[key])]


def rebind_in_modules(names: Iterable[str], swaps: Swaps) -> None:
    for name in names:
        module = sys.modules.get(name)
        if not issubclass(type(module), ModuleType):
            continue
        namespace = object.__getattribute__(module, "__dict__")  # `vars` would make a lazy module load itself.
        for key in _keys_holding(namespace, swaps):
            if _is_alias(namespace, key):
                namespace[key] = swaps[id(namespace[key])]


def _keys_holding(namespace: dict[Any, Any], swaps: Swaps) -> list[Any]:
    if swaps.keys().isdisjoint(map(id, namespace.values())):  # The usual case, settled without a loop in Python.
        return []
    return [key for key, value in list(namespace.items()) if id(value) in swaps]


def _is_alias(namespace: dict[str, Any], key: str) -> bool:
    """False for `saved = module.function`: whoever keeps a function under another name wants that very function."""
    function, module = namespace[key], namespace.get("__name__", "")
    if key == function.__name__ or module.partition(".")[0] == function.__module__.partition(".")[0]:
        return True
    if module == "__main__" and "-c" in sys.orig_argv and "__file__" not in namespace:
        source = "\n".join(sys.orig_argv)
    else:
        source = "".join(linecache.getlines(namespace.get("__file__") or ""))
    return not source or re.search(rf"\b(as\s+|import\s+(\(|[\w, ]*,)?\s*){key}\b", source) is not None
