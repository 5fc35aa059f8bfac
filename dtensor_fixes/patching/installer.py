"""Puts a fix's patches in place, all or none, and takes them out again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from dtensor_fixes.patching.aliases import rebind_in_modules, rebind_in_tables
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.edited_function import EditedFunction
from dtensor_fixes.patching.own_code import hide_from_dynamo
from dtensor_fixes.patching.record import Edit, Entry, Fix, Patch, Replace, State, Status, Target
from dtensor_fixes.patching.site import Layer, Site
from dtensor_fixes.patching.table_entries import TableEntries
from dtensor_fixes.patching.torch_state import clear_caches


def load_layers(catalog: Catalog, fix: Fix, patches: tuple[Patch, ...]) -> list[Layer]:
    """Imports the code of `patches`. Nothing is patched yet."""

    def load(reference: str | None) -> Any:
        if not reference:
            return None
        code = catalog.load(fix, reference)
        hide_from_dynamo(catalog.locate(fix, reference)[0])
        return code

    def observed(patch: Patch) -> Any:
        return load(patch.observer)(fix.id, patch, load(patch.by)) if patch.observer else load(patch.by)

    def entries_of(patch: Patch) -> Any:
        return load(patch.table.entries) if isinstance(patch, Entry) else None

    return [Layer(fix.id, patch, observed(patch), load(patch.tables), entries_of(patch)) for patch in patches]


class Installer:
    """Not thread-safe: the patcher holds its lock around every call."""

    def __init__(self) -> None:
        self.installed: dict[str, list[Layer]] = {}
        self._sites: dict[tuple[type, Target], Site | EditedFunction] = {}
        self._entries = TableEntries()
        # What `swap_code` and `publish` have yet to bring up to date.
        self._uncompiled: dict[EditedFunction, None] = {}
        self._changed: set[Site] = set()
        self._caches_are_stale = False

    def install(self, fix_id: str, layers: list[Layer], force: bool) -> str | None:
        """Installs every layer, or none and returns why. Edits take effect in `swap_code`."""
        was_installed = fix_id in self.installed
        self.installed[fix_id] = layers
        try:
            if not force and (intrusion := _intrusion(self._sites_of(fix_id))):
                self.uninstall(fix_id)
                return intrusion
            self._caches_are_stale = True
            if was_installed:  # After a reload, or for a patch that follows, the fix is installed over itself.
                self._entries.remove(fix_id)
            layers_by_site: dict[Site | EditedFunction, list[Layer]] = {}
            for layer in layers:
                if isinstance(layer.patch, Entry):
                    self._entries.add(fix_id, layer.entries(layer.code, layer.patch.ops))
                else:
                    layers_by_site.setdefault(self._site_of(layer), []).append(layer)
            for site, own_layers in layers_by_site.items():
                self._note_change(site)
                site.add(own_layers)
        except BaseException as error:
            self.uninstall(fix_id)
            if not isinstance(error, Exception):
                raise
            return f"applying it raised {type(error).__name__}: {error}"
        return None

    def uninstall(self, fix_id: str) -> None:
        self._caches_are_stale = True
        self._entries.remove(fix_id)
        for site in self._sites_of(fix_id):
            if any(layer.fix_id == fix_id for layer in site.layers):
                site.remove(fix_id)
                self._note_change(site)
        del self.installed[fix_id]

    def swap_code(self) -> dict[str, str]:
        """Puts the edits of a batch of fixes in force. Or it changes nothing, and returns the fix that is in the way.

        A function changes in one swap, since the edits of a fix rely on each other and another thread may be calling.
        """
        codes = {}
        for edited in self._uncompiled:
            try:
                codes.update(edited.code_with(edited.layers))
            except Exception as error:
                return {edited.fix_to_blame(): f"applying it raised {type(error).__name__}: {error}"}
        for function, code in codes.items():
            function.__code__ = code
        self._uncompiled.clear()
        return {}

    def publish(self, imported_since: Callable[[str], set[str]]) -> None:
        """Brings aliases and caches up to date, once for a batch of fixes.

        `imported_since(module)` names the modules that may have taken a function from `module`.
        """
        changed, self._changed = self._changed, set()
        if not self._caches_are_stale:
            return
        self._caches_are_stale = False
        for site in changed:
            rebind_in_tables(site.tables(), site.swaps())
        functions = [site for site in changed if not site.is_method]
        modules = set().union(*map(imported_since, {site.module for site in functions}))
        rebind_in_modules(modules, {old: new for site in functions for old, new in site.swaps().items()})
        clear_caches()

    def reloaded_targets(self, modules: set[str]) -> set[Target]:
        """The patched targets in `modules` that a reload has defined anew."""
        return {site.target for site in self._sites.values() if site.module in modules and site.was_reloaded()}

    def status(self, fix_id: str, match: str) -> Status:
        """Of an installed fix. Another library may have patched the same functions since."""
        sites = self._sites_of(fix_id)
        if intrusion := _intrusion(sites):
            return Status(fix_id, State.UNRECOGNIZED, f"since it was applied, {intrusion}")
        wrapped = [
            f"; another library has since wrapped {site.target}"
            for site in sites
            if isinstance(site, Site) and site.is_wrapped()
        ]
        patched = dict.fromkeys(_describe(layer.patch) for layer in self.installed[fix_id])
        return Status(fix_id, State.APPLIED, f"{match}: {', '.join(patched)}{''.join(wrapped)}")

    def _note_change(self, site: Site | EditedFunction) -> None:
        if isinstance(site, Site):
            self._changed.add(site)
        else:
            self._uncompiled[site] = None

    def _site_of(self, layer: Layer) -> Site | EditedFunction:
        kind = EditedFunction if isinstance(layer.patch, Edit) else Site
        key = kind, layer.patch.target
        if key not in self._sites:
            self._sites[key] = kind(layer.patch.target)
        return self._sites[key]

    def _sites_of(self, fix_id: str) -> list[Site | EditedFunction]:
        layers = [layer for layer in self.installed[fix_id] if not isinstance(layer.patch, Entry)]
        return list(dict.fromkeys(map(self._site_of, layers)))


def _describe(patch: Patch) -> str:
    if isinstance(patch, Entry):
        return f"added a {patch.table.entry} to {patch.target}"
    if isinstance(patch, Edit):
        return f"edited {patch.target}"
    return f"{'replaced' if isinstance(patch, Replace) else 'wrapped'} {patch.target}"


def _intrusion(sites: Iterable[Site | EditedFunction]) -> str | None:
    for site in sites:
        if intruder := site.intruder():
            return f"another library has replaced {site.target} with {intruder}"
    return None
