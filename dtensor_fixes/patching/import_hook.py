"""Calls back when a watched module has run, on its first import and on every reload."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@functools.cache
def lineage(module: str) -> list[str]:
    """`["a", "a.b", "a.b.c"]` for "a.b.c"."""
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def is_importing(module: str) -> bool:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return getattr(spec, "_initializing", False)


class ImportHook:
    """A meta path finder. It stays installed: a `find_spec` call need not be followed by an import."""

    def __init__(self, modules: Iterable[str], on_import: Callable[[], object]) -> None:
        # A package's modules are safe to patch only once the package itself has finished importing.
        self._watched = {name for module in modules for name in lineage(module)}
        self._on_import = on_import
        self._searching: set[tuple[int, str]] = set()
        self._callback = _Callback()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def has_run(self, module: str) -> bool:
        """Whether the module and its packages have run to their end, so that this thread can use them at once."""
        return all(
            sys.modules.get(name) is not None and (not is_importing(name) or name in self._callback.modules)
            for name in lineage(module)
        )

    def wait_for_other_threads(self) -> None:
        """Returns once no other thread is in the middle of importing a watched module."""
        for name in sorted(self._watched):
            if is_importing(name):
                # If that import fails, it is for the thread that asked for it to say so.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        search = threading.get_ident(), name
        if name not in self._watched or search in self._searching:
            return None
        self._searching.add(search)  # Other libraries' hooks ask every finder too, this one included.
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.remove(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec, self._notify)  # type: ignore[assignment]
        return spec

    def imported_since(self, module: str) -> set[str]:
        """The modules that may have run since `module` did: those of the import that has just ended, or else all."""
        older = next(reversed(self._callback.modules.values()), set())
        return set(sys.modules) - (set() if module in older else older)

    def _notify(self, name: str, older: set[str]) -> None:
        self._callback.modules[name] = older
        try:
            self._on_import()
        finally:
            del self._callback.modules[name]


class _Callback(threading.local):
    def __init__(self) -> None:
        # The modules whose end this thread is reporting, each with the modules that were there before it ran.
        self.modules: dict[str, set[str]] = {}


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, notify: Callable[[str, set[str]], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._notify = notify

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        # The module keeps its real loader, whose type importlib.resources and pkg_resources look at.
        module.__loader__ = self._spec.loader = self._loader
        older = set(sys.modules) - {self._spec.name, "__main__"}
        self._loader.exec_module(module)
        self._notify(self._spec.name, older)
