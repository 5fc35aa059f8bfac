"""Decides from a library's source which of a fix's patches it needs."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.fingerprint import ABSENT, BYTECODE_ONLY, Observed, Sources, observe
from dtensor_fixes.patching.record import Edit, Fix, Patch, Replace, State, Target, minor_release, module_of
from dtensor_fixes.patching.source import definition_in, has_attribute, install_root, module_file

# What a library's file of fingerprints holds.
Known = dict[Target, Sources]

BY_SOURCE = "matched by source"
BY_SIGNATURE = "matched by signature"
FORCED = "forced"


class Verdict(NamedTuple):
    """`PENDING` with the kind of match and the patches to apply, or `NOT_NEEDED` or `UNRECOGNIZED` with the reason."""

    state: State
    reason: str = ""
    patches: tuple[Patch, ...] = ()
    # Ids of the fixes that those patches cannot work without.
    requires: tuple[str, ...] = ()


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


@functools.cache
def read_fingerprints(path: str) -> Known:
    with open(path, encoding="utf-8") as file:
        return json.load(file)


def recognize_installed(catalog: Catalog, fix: Fix, force: bool = False) -> Verdict:
    if not fix.patches:
        return Verdict(State.NOT_NEEDED, "retired: no supported release has this fault")
    root = install_root(module_of(fix.targets[0]))
    if root is None:
        return Verdict(State.NOT_NEEDED, f"{fix.library} is not installed")
    try:
        known = read_fingerprints(catalog.fingerprints_path(fix.library))
        observed = {target: observe(root, target, known.get(target, {})) for target in fix.targets}
        version = installed_version(fix.library)
        verdict = recognize(fix, known, observed, version, functools.partial(unmet_needs_in, catalog, fix, root), force)
        if verdict.reason == FORCED:
            # Forcing waives what is only a precaution. An edit with no place cannot be made at all.
            misfits = [misfit for patch in verdict.patches for misfit in _misfits(catalog, fix, root, patch)]
            if misfits:
                return Verdict(State.UNRECOGNIZED, "; ".join(misfits))
    except (OSError, ValueError) as error:
        return Verdict(State.UNRECOGNIZED, f"its fingerprints or its targets cannot be read: {error}")
    # A nightly that takes the patches of the release before it needs what that release needs.
    is_as_versioned = version is not None and verdict.patches == fix.patches_for(version)
    return verdict._replace(requires=fix.requirements_for(version if is_as_versioned else None))


def unmet_needs_in(catalog: Catalog, fix: Fix, root: str, patch: Patch) -> list[str]:
    """What the patch relies on beside its target's signature, and the source under `root` lacks."""
    problems = [f"{attribute} is missing" for attribute in patch.reads if not has_attribute(root, attribute)]
    return problems + _misfits(catalog, fix, root, patch)


def _misfits(catalog: Catalog, fix: Fix, root: str, patch: Patch) -> list[str]:
    if not isinstance(patch, Edit):
        return []
    from dtensor_fixes.patching.places import EditError
    from dtensor_fixes.patching.splice import check_fit

    module, _, qualname = patch.target.partition(":")
    our_module, name = catalog.locate(fix, patch.by)
    code = definition_in(module_file(install_root(our_module) or "", our_module) or "", name) if name else None
    try:
        check_fit(definition_in(module_file(root, module) or "", qualname), patch, code)
    except (EditError, LookupError, FileNotFoundError) as error:
        return [str(error) if isinstance(error, EditError) else f"{patch.target} is missing"]
    return []


def recognize(
    fix: Fix,
    known: Known,
    observed: dict[Target, Observed],
    version: str | None,
    unmet_needs: Callable[[Patch], list[str]],
    force: bool = False,
) -> Verdict:
    """Known source decides by itself. For any other, `version` picks the patches, and each is held to its needs."""
    patches = patches_for_source(fix, known, observed)
    if patches is not None:
        return _verdict_for(fix, patches, BY_SOURCE)
    if version is None:
        return Verdict(State.UNRECOGNIZED, f"neither the source nor the version of {fix.library} is known")
    # A nightly may be older than a change that its release will have.
    candidates = [patches for each in (version, _previous_if_nightly(version)) if (patches := fix.patches_for(each))]
    problems = [_unmet_needs(fix, patches, known, observed, unmet_needs) for patches in candidates]
    if [] in problems:
        return _verdict_for(fix, candidates[problems.index([])], BY_SIGNATURE)
    if force or not candidates:
        return _verdict_for(fix, fix.patches_for(version), FORCED)
    return Verdict(State.UNRECOGNIZED, "; ".join(problems[0]))


def patches_for_source(fix: Fix, known: Known, observed: dict[Target, Observed]) -> tuple[Patch, ...] | None:
    """The patches that the releases with this very source take, or None if they do not settle it."""
    releases = [_releases_with(known.get(target, {}), seen) for target, seen in observed.items()]
    choices = _patch_sets(fix, set.intersection(*releases))
    if not choices:
        # A nightly mixes functions of several releases. That is safe if those releases take the same patches.
        choices = set.intersection(*(_patch_sets(fix, versions) for versions in releases))
    return choices.pop() if len(choices) == 1 else None


def _unmet_needs(
    fix: Fix,
    patches: tuple[Patch, ...],
    known: Known,
    observed: dict[Target, Observed],
    unmet_needs: Callable[[Patch], list[str]],
) -> list[str]:
    """A replacement and a witness need known source, an edit its place, and any other patch a known signature."""
    problems = []
    for patch in patches:
        seen = observed[patch.target]
        sources = {
            fingerprint: source
            for fingerprint, source in known.get(patch.target, {}).items()
            if any(patch in fix.patches_for(release) for release in source["releases"])
        }
        if isinstance(patch, Replace) or not seen.signature:
            if seen.fingerprint not in sources:
                problems.append(_describe(patch.target, seen))
        elif not isinstance(patch, Edit) and all(source["signature"] != seen.signature for source in sources.values()):
            problems.append(f"the signature of {patch.target} has changed")
        problems += unmet_needs(patch)
    for witness in fix.witnesses:
        if observed[witness].fingerprint not in known.get(witness, {}):
            problems.append(_describe(witness, observed[witness]))
    return list(dict.fromkeys(problems))


def _releases_with(sources: Sources, seen: Observed) -> set[str]:
    return set(sources[seen.fingerprint]["releases"]) if seen.fingerprint in sources else set()


def _patch_sets(fix: Fix, versions: Iterable[str]) -> set[tuple[Patch, ...]]:
    return {fix.patches_for(version) for version in versions}


def _previous_if_nightly(version: str) -> str:
    major, minor = minor_release(version)
    return f"{major}.{max(minor - 1, 0)}" if "dev" in version or "a0" in version else version


def _verdict_for(fix: Fix, patches: tuple[Patch, ...], match: str) -> Verdict:
    if patches:
        return Verdict(State.PENDING, match, patches)
    return Verdict(State.NOT_NEEDED, f"only {fix.library} {fix.affected} has this fault")


def _describe(target: Target, seen: Observed) -> str:
    if seen.fingerprint == ABSENT:
        return f"{target} is missing"
    if seen.fingerprint == BYTECODE_ONLY:
        return f"{target} exists only as bytecode, so its source cannot be checked"
    return f"the source of {target} is not that of a known release"
