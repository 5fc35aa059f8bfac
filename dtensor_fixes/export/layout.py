"""Decides where in the library each helper goes, and what it is called there."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import NamedTuple

from dtensor_fixes.export.definitions import Definition, ExportError, Import
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.symbols import definitions_behind, marked, symbols_in
from dtensor_fixes.export.upstream import UpstreamModule, load_order, upstream


class Place(NamedTuple):
    module: UpstreamModule
    offset: int
    order: tuple[object, ...]  # among the edits at that offset
    name: str


def lay_out(edits: Iterable[Hunk]) -> dict[Definition, Place]:
    """A helper goes above its first user. If several files use it, it goes into one that the others can import."""
    users: dict[Definition, list[Hunk]] = {}
    for edit in edits:
        for definition in edit.definitions:
            users.setdefault(definition, []).append(edit)
    places: dict[Definition, Place] = {}
    for definition in sorted(users, key=lambda each: each.order):
        modules = {edit.module for edit in users[definition]}
        writer = next((edit for edit in users[definition] if edit.defines == definition), None)
        home = writer.module if writer else _home_among(modules, definition)
        at_home = [(edit.span, edit.order) for edit in users[definition] if edit.module is home]
        span, order = min(at_home, default=(home.end, ()))
        taken = {place.name for place in places.values()}.union(*(each.words for each in {home, *modules}))
        named = definition._replace(binds=writer.name) if writer and writer.name else definition
        name = _free_name(named, home, taken, is_private=writer is None and modules == {home})
        places[definition] = Place(home, home.start_of_statement_at(span[0]), order if span == home.end else (), name)
    return places


def _home_among(modules: set[UpstreamModule], definition: Definition) -> UpstreamModule:
    """Code about DTensors stays out of the modules that every program imports."""
    if definition.module == "meta_overrides.stand_ins":
        return upstream("torch._dynamo.polyfills")  # Dynamo refuses to trace its other modules.
    if len(modules) > 1 and _is_about_dtensors(definition):
        modules = {each for each in modules if each.name.startswith("torch.distributed.tensor.")} or modules
    importable = [home for home in modules if all(each.can_import(home.name) for each in modules - {home})]
    # Imports that all lead to earlier modules cannot form a cycle.
    return min(importable or modules, key=lambda home: load_order(home.name))


@functools.cache
def _is_about_dtensors(definition: Definition) -> bool:
    # A helper that names nothing of DTensor's is still of no use without its neighbours.
    if "from torch.distributed." in inspect.getsource(importlib.import_module(definition.module)):
        return True
    symbols = [symbol for each in definitions_behind([marked(definition)]) for symbol in symbols_in(marked(each))]
    return any(isinstance(each, Import) and each.module.startswith("torch.distributed.") for each in symbols)


def _free_name(definition: Definition, home: UpstreamModule, taken: set[str], is_private: bool) -> str:
    bare, origin = definition.binds.lstrip("_"), definition.module.removesuffix(".patch").rpartition(".")[2]
    candidates = [f"_{bare}", f"_{origin}_{bare}"]
    # In a public module, a name without an underscore would join the library's API.
    if "._" in home.name and not is_private:
        candidates.insert(0, definition.binds)
    name = next((each for each in candidates if each not in taken), None)
    if name is None:
        raise ExportError(f"{home.name} already has a {definition.binds}; rename the one in {definition.module}")
    return name
