"""The fixes of a package: one subpackage each, with a record, replacement code and fingerprints."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dtensor_fixes.patching.record import Fix


class Catalog:
    def __init__(self, package: str) -> None:
        self.package = package
        self.folder: str = importlib.import_module(package).__path__[0]
        names = [
            name for name in os.listdir(self.folder) if os.path.isfile(os.path.join(self.folder, name, "__init__.py"))
        ]
        fixes = [importlib.import_module(f"{package}.{name}").FIX for name in names]
        self._fixes: dict[str, Fix] = {fix.id: fix for fix in sorted(fixes, key=lambda fix: fix.id)}

    def __iter__(self) -> Iterator[Fix]:
        return iter(self._fixes.values())

    def find(self, typed: str) -> Fix:
        """The fix with this id, whatever its letter case and with `_` or `-`."""
        if not isinstance(typed, str):
            raise TypeError(f"a fix id is a string, not {type(typed).__name__}; pass several ids as separate arguments")
        fix_id = typed.strip().lower().replace("_", "-")
        if fix_id not in self._fixes:
            import difflib

            near = difflib.get_close_matches(fix_id, self._fixes, n=1)
            hint = f"did you mean {near[0]!r}?" if near else "`dtensor-fixes status` lists them."
            raise ValueError(f"there is no fix named {typed!r}; {hint}")
        return self._fixes[fix_id]

    def select(self, ids: Iterable[str]) -> list[Fix]:
        """The named fixes, or all of them if none is named."""
        return list(dict.fromkeys(self.find(typed) for typed in ids)) or list(self)

    def with_requirements(self, fixes: Iterable[Fix]) -> list[Fix]:
        """`fixes` and all that they require, each after its requirements."""
        ordered: list[Fix] = []
        for fix in fixes:
            ordered += [*self.with_requirements(map(self.find, fix.requires)), fix]
        return list({fix.id: fix for fix in ordered}.values())

    def fingerprints_path(self, fix: Fix) -> str:
        return os.path.join(self.folder, fix.name, "fingerprints.json")

    def reproducer_module(self, fix: Fix) -> str:
        return f"{self.package.rpartition('.')[0]}.reproducers.{fix.name}"

    def locate(self, fix: Fix, reference: str) -> tuple[str, str]:
        """The module and the name that a patch's `by` or `tables` refers to."""
        module, _, name = reference.rpartition(":")
        return module or f"{self.package}.{fix.name}.patch", name

    def load(self, fix: Fix, reference: str) -> Callable[..., Any]:
        module, name = self.locate(fix, reference)
        return getattr(importlib.import_module(module), name)
