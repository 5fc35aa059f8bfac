"""Decides from a library's source which of a fix's patches it needs."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from typing import NamedTuple

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.fingerprint import ABSENT, BYTECODE_ONLY, fingerprint_target
from dtensor_fixes.patching.record import Fix, Patch, State, Target, minor_release, module_of
from dtensor_fixes.patching.source import install_root

# For each target, the releases that have each fingerprint.
Known = dict[Target, dict[str, list[str]]]


class Verdict(NamedTuple):
    """`PENDING` with the patches to apply, or `NOT_NEEDED` or `UNRECOGNIZED` with the reason."""

    state: State
    reason: str = ""
    patches: tuple[Patch, ...] = ()


def installed_version(library: str) -> str | None:
    # The imported module knows best: a source checkout can shadow an installed distribution.
    version = str(getattr(sys.modules.get(library), "__version__", ""))
    if version[:1].isdigit():
        return version
    import importlib.metadata

    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def read_fingerprints(catalog: Catalog, fix: Fix) -> tuple[Known, dict[str, str]]:
    with open(catalog.fingerprints_path(fix), encoding="utf-8") as file:
        stored = json.load(file)
    return stored["targets"], stored["by_file"]


def recognize_installed(catalog: Catalog, fix: Fix, force: bool = False) -> Verdict:
    if not fix.patches:
        return Verdict(State.NOT_NEEDED, "retired: no supported release has this fault")
    root = install_root(module_of(fix.targets[0]))
    if root is None:
        return Verdict(State.NOT_NEEDED, f"{fix.library} is not installed")
    try:
        known, by_file = read_fingerprints(catalog, fix)
        observed = {target: fingerprint_target(root, target, by_file) for target in fix.targets}
    except (OSError, ValueError) as error:
        return Verdict(State.UNRECOGNIZED, f"its fingerprints or its targets cannot be read: {error}")
    return recognize(fix, known, observed, installed_version(fix.library), force)


def recognize(fix: Fix, known: Known, observed: dict[Target, str], version: str | None, force: bool = False) -> Verdict:
    """Matches the observed fingerprints with those of the releases.

    `version` matters only for unknown source: past upstream's own repair there is nothing to warn about, and a
    forced fix takes the patches of that version.
    """
    releases = {target: set(known.get(target, {}).get(value, ())) for target, value in observed.items()}
    plans = _plans(fix, set.intersection(*releases.values()))
    if not plans:
        # A nightly mixes functions of several releases. That is safe if those releases take the same patches.
        plans = set.intersection(*(_plans(fix, versions) for versions in releases.values()))
    if len(plans) == 1:
        return _verdict_for(fix, plans.pop())
    if version is not None and (force or fix.affected.end_before(_previous_if_nightly(version))):
        return _verdict_for(fix, fix.patches_for(version))
    problems = [_describe(target, observed[target]) for target, versions in releases.items() if not versions]
    return Verdict(State.UNRECOGNIZED, "; ".join(problems) or "its targets come from releases that do not go together")


def _plans(fix: Fix, versions: Iterable[str]) -> set[tuple[Patch, ...]]:
    return {fix.patches_for(version) for version in versions}


def _previous_if_nightly(version: str) -> str:
    """A nightly may be older than a repair that its release will have."""
    major, minor = minor_release(version)
    return f"{major}.{max(minor - 1, 0)}" if "dev" in version or "a0" in version else version


def _verdict_for(fix: Fix, patches: tuple[Patch, ...]) -> Verdict:
    if patches:
        return Verdict(State.PENDING, patches=patches)
    return Verdict(State.NOT_NEEDED, f"only {fix.library} {fix.affected} has this fault")


def _describe(target: Target, value: str) -> str:
    if value == ABSENT:
        return f"{target} is missing"
    if value == BYTECODE_ONLY:
        return f"{target} exists only as bytecode, so its source cannot be checked"
    return f"the source of {target} is not that of a known release"
