"""Formats new code with ruff at upstream's settings, and leaves upstream's own lines as they are."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import subprocess
from collections.abc import Iterator

from dtensor_fixes.export.definitions import ExportError

_SETTINGS = (
    "line-length = 88",
    'target-version = "py310"',
    "lint.isort.combine-as-imports = true",
    "lint.isort.order-by-type = false",
    'lint.isort.extra-standard-library = ["typing_extensions"]',
)
_UNUSED_IMPORTS, _IMPORT_ORDER = "F401", "I"
_FIX = "check", "--fix-only", "--select"
_FORMAT = ("format",)


def has_ruff() -> bool:
    return importlib.util.find_spec("ruff") is not None


def formatted(before: str, after: str, package: str) -> str:
    """`after`, which is an edit of `before`. Without ruff it is valid code, but not in upstream's format."""
    if not has_ruff():
        return after
    # Where upstream departs from one of these rules, the imports or their order may matter.
    if rules := [rule for rule in (_UNUSED_IMPORTS, _IMPORT_ORDER) if _ruff((*_FIX, rule), before, package) == before]:
        after = _ruff((*_FIX, ",".join(rules)), after, package)
    result, kept = _ruff(_FORMAT, after, package), _departures_in(before, package)
    return "".join(old if (old, new) in kept else new for old, new in _changes(after, result)) if kept else result


@functools.cache
def _departures_in(text: str, package: str) -> set[tuple[str, str]]:
    """What ruff would change in upstream's own code, which another version of it may have formatted."""
    result = _ruff(_FORMAT, text, package)
    return set() if result == text else {(old, new) for old, new in _changes(text, result) if old != new}


def _changes(before: str, after: str) -> Iterator[tuple[str, str]]:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for _, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        yield "".join(old[old_start:old_end]), "".join(new[new_start:new_end])


@functools.lru_cache(maxsize=512)
def _ruff(command: tuple[str, ...], text: str, package: str) -> str:
    settings = [*_SETTINGS, f'lint.isort.known-first-party = ["{package}"]']
    if package == "torch":
        settings.append("lint.isort.lines-after-imports = 2")
    program = importlib.import_module("ruff").find_ruff_bin()
    options = "--isolated", "--quiet", "--no-cache", *(f"--config={setting}" for setting in settings)
    run = subprocess.run([program, *command, *options, "-"], input=text, capture_output=True, encoding="utf-8")
    if run.returncode:
        raise ExportError(f"ruff refuses the generated code: {run.stderr.strip()}")
    return run.stdout
