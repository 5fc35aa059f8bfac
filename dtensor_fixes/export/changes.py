"""Turns the patches of a fix into edits of the library's source."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

from dtensor_fixes.export import sharding_edits
from dtensor_fixes.export.definitions import definition_of
from dtensor_fixes.export.edits import Hunk, replacing, wrapping
from dtensor_fixes.export.kernel_edits import kernel_edits
from dtensor_fixes.export.splicing import spliced
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.record import DECOMPOSITIONS, KERNELS, Edit, Entry, Fix, Patch, Replace, Wrap
from dtensor_fixes.sharding import kinds
from dtensor_fixes.sharding.kinds import Step

_EDITS_FOR_TABLE = {
    KERNELS: kernel_edits,
    DECOMPOSITIONS: kernel_edits,
    kinds.STRATEGIES: sharding_edits.strategy_edits,
    kinds.MISSING_STRATEGIES: sharding_edits.strategy_edits,
    kinds.STRATEGY_FILTERS: sharding_edits.filter_edits,
    kinds.HANDLERS: sharding_edits.handler_edits,
    kinds.ATTRIBUTES: sharding_edits.attribute_edits,
}


@functools.cache
def edits_of(catalog: Catalog, fix: Fix, patches: tuple[Patch, ...]) -> list[Hunk]:
    """Hunks at one place follow each other as the patches are stacked at run time."""
    brought = {shared for patch in patches for shared in patch.brings}
    hunks = []
    for position, patch in enumerate(patches):
        if patch in brought:
            hunks += _shared_hunks(catalog, patch)
        else:
            hunks += [dataclasses.replace(hunk, order=(fix.id, position)) for hunk in _edits_for(catalog, fix, patch)]
    return hunks


@functools.cache
def _shared_hunks(catalog: Catalog, patch: Patch) -> list[Hunk]:
    """The same objects for every fix that brings the patch, so that a series makes them once."""
    return list(_edits_for(catalog, next(iter(catalog)), patch))


def _edits_for(catalog: Catalog, fix: Fix, patch: Patch) -> Iterable[Hunk]:
    if isinstance(patch, Edit):
        return spliced(patch, definition_of(*catalog.locate(fix, patch.by)) if patch.by else None)
    code = definition_of(*catalog.locate(fix, patch.by))
    match patch:
        case Replace():
            return [replacing(patch.target, code)]
        case Wrap():
            return [wrapping(patch.target, code)]
        case Step():
            return sharding_edits.step_edits(fix, patch, code)
        case Entry(table=kinds.CACHE_KEYS):
            return sharding_edits.cache_key_edits(patch, catalog.load(fix, patch.by))
    assert isinstance(patch, Entry)
    return _EDITS_FOR_TABLE[patch.table](patch, code)
