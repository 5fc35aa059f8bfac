"""Calls back when a watched module has run, on its first import and on every reload."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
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
        self._imports = _ImportsUnderWay()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def has_run(self, module: str) -> bool:
        """Whether the module and its packages have run to their end, so that this thread can use them at once."""
        for name in lineage(module):
            if sys.modules.get(name) is None or (is_importing(name) and name not in self._imports.reporting):
                return False
        return True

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
            spec.loader = _NotifyingLoader(spec, self._run)  # type: ignore[assignment]
        return spec

    def imported_since(self, module: str) -> set[str]:
        """The modules that may have run since `module` began to; all of them, unless that was in this very import.

        Looking for aliases in only these saves much of the time that patching takes.
        """
        if threading.active_count() > 1:
            return set(sys.modules)  # Another thread may have been running any of them meanwhile.
        return set(sys.modules) - self._imports.finished_before.get(module, set())

    def _run(self, name: str, execute: Callable[[], None]) -> None:
        imports = self._imports
        is_outermost = not imports.finished_before
        imports.finished_before[name] = set(sys.modules) - {name, "__main__", *_modules_on_stack()}
        try:
            execute()
            imports.reporting.add(name)
            self._on_import()
        finally:
            imports.reporting.discard(name)
            if is_outermost:
                imports.finished_before.clear()


class _ImportsUnderWay(threading.local):
    def __init__(self) -> None:
        # For each watched module that this thread's current import has reached: the modules that were done by then.
        self.finished_before: dict[str, set[str]] = {}
        # Those that have run, and are only waiting for the callback to return.
        self.reporting: set[str] = set()


def _modules_on_stack() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_globals.get("__name__", "")
        frame = frame.f_back


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, run: Callable[[str, Callable[[], None]], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        # The module keeps its real loader, whose type importlib.resources and pkg_resources look at.
        module.__loader__ = self._spec.loader = self._loader
        self._run(self._spec.name, lambda: self._loader.exec_module(module))
