"""The fixes of a package: a folder for each area, and in it a folder for each fix with its record and code."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from dtensor_fixes.patching.record import Fix


class Catalog:
    def __init__(self, package: str) -> None:
        self.package = package
        self.folder: str = importlib.import_module(package).__path__[0]
        found = [
            (_import_from(os.path.join(self.folder, area, name), f"{package}.{area}", name).FIX, area)
            for area in _packages_in(self.folder)
            for name in _packages_in(os.path.join(self.folder, area))
        ]
        self._fixes: dict[str, Fix] = {fix.id: fix for fix, _ in sorted(found, key=lambda pair: pair[0].id)}
        self._areas: dict[str, str] = {fix.id: area for fix, area in found}

    def __iter__(self) -> Iterator[Fix]:
        return iter(self._fixes.values())

    def find(self, typed: str) -> Fix:
        """The fix with this id, whatever its letter case and with `_` or `-`."""
        if not isinstance(typed, str):
            raise TypeError(f"a fix id is a string, not {type(typed).__name__}; pass several ids as separate arguments")
        fix_id = typed.strip().lower().replace("_", "-")
        if fix_id not in self._fixes:
            import difflib

            near = difflib.get_close_matches(fix_id, [*self._fixes, *self._areas.values()], n=1)
            hint = f"did you mean {near[0]!r}?" if near else "`dtensor-fixes status` lists them."
            raise ValueError(f"there is no fix named {typed!r}; {hint}")
        return self._fixes[fix_id]

    def area_of(self, fix: Fix) -> str:
        return self._areas[fix.id]

    def select(self, names: Iterable[str]) -> list[Fix]:
        """The fixes that these ids, areas or "all" stand for; all of them if nothing is named."""
        return list(dict.fromkeys(fix for typed in names for fix in self._named_by(typed))) or list(self)

    def _named_by(self, typed: str) -> list[Fix]:
        group = typed.strip().lower() if isinstance(typed, str) else None
        return [fix for fix in self if group in ("all", self.area_of(fix))] or [self.find(typed)]

    def with_requirements(self, fixes: Iterable[Fix]) -> list[Fix]:
        """`fixes` and all that they require on any release, each after its requirements."""
        ordered: list[Fix] = []
        for fix in fixes:
            ordered += [*self.with_requirements(map(self.find, fix.requires)), fix]
        return list({fix.id: fix for fix in ordered}.values())

    def fingerprints_path(self, library: str) -> str:
        return os.path.join(os.path.dirname(self.folder), "fingerprints", f"{library}.json")

    def package_of(self, fix: Fix) -> str:
        return f"{self.package}.{self.area_of(fix)}.{fix.name}"

    def reproducer_module(self, fix: Fix) -> str:
        return f"{self.package_of(fix)}.reproduce"

    def locate(self, fix: Fix, reference: str) -> tuple[str, str]:
        """The module and the name that a patch's `by` or `tables` refers to."""
        module, _, name = reference.rpartition(":")
        return module or f"{self.package_of(fix)}.patch", name

    def load(self, fix: Fix, reference: str) -> Callable[..., Any]:
        module, name = self.locate(fix, reference)
        return getattr(importlib.import_module(module), name)


def _import_from(folder: str, parent: str, name: str) -> ModuleType:
    """Imports a package whose folder is known. For a record, searching for it would take as long as running it."""
    owner, full_name = sys.modules.get(parent) or importlib.import_module(parent), f"{parent}.{name}"
    if full_name not in sys.modules:
        loader = SourceFileLoader(full_name, f"{folder}{os.sep}__init__.py")
        module = ModuleType(full_name)
        module.__spec__ = spec = ModuleSpec(full_name, loader, origin=loader.path, is_package=True)
        module.__path__ = spec.submodule_search_locations = [folder]
        module.__file__, module.__package__, module.__loader__ = loader.path, full_name, loader
        loader.exec_module(module)
        setattr(owner, name, sys.modules.setdefault(full_name, module))
    return sys.modules[full_name]


def _packages_in(folder: str) -> list[str]:
    return [name for name in os.listdir(folder) if os.path.isfile(os.path.join(folder, name, "__init__.py"))]
