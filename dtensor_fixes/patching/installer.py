"""Puts a fix's patches in place, all or none, and takes them out again."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dtensor_fixes.patching.aliases import rebind_in_modules, rebind_in_tables
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.own_code import hide_from_dynamo
from dtensor_fixes.patching.record import Fix, Patch, Replace, State, Status, Target
from dtensor_fixes.patching.site import Layer, Site
from dtensor_fixes.patching.torch_state import clear_caches

Layers = dict[Target, Layer]


def load_layers(catalog: Catalog, fix: Fix, patches: tuple[Patch, ...]) -> Layers:
    """Imports the code of `patches`. Nothing is patched yet."""
    layers = {
        patch.target: Layer(
            code=catalog.load(fix, patch.by),
            replaces=isinstance(patch, Replace),
            tables=catalog.load(fix, patch.tables) if patch.tables else None,
        )
        for patch in patches
    }
    for module in {catalog.locate(fix, patch.by)[0] for patch in patches}:
        hide_from_dynamo(module)
    return layers


class Installer:
    """Not thread-safe: the patcher holds its lock around every call."""

    def __init__(self) -> None:
        self.installed: dict[str, Layers] = {}
        self._sites: dict[Target, Site] = {}
        self._changed: set[Site] = set()

    def install(self, fix_id: str, layers: Layers, force: bool) -> str | None:
        """Installs every layer, or none and returns why."""
        self.installed[fix_id] = layers
        sites = [self._sites.setdefault(target, Site(target)) for target in layers]
        try:
            if not force and (intrusion := _intrusion(sites)):
                self.uninstall(fix_id)
                return intrusion
            for site in sites:
                site.add(fix_id, layers[site.target])
                self._changed.add(site)
        except BaseException as error:
            self.uninstall(fix_id)
            if not isinstance(error, Exception):
                raise
            return f"applying it raised {type(error).__name__}: {error}"
        return None

    def uninstall(self, fix_id: str) -> None:
        for target in self.installed.pop(fix_id):
            if fix_id in self._sites[target].layers:
                self._sites[target].remove(fix_id)
                self._changed.add(self._sites[target])

    def publish(self, imported_since: Callable[[str], set[str]]) -> None:
        """Brings aliases and caches up to date, once for a batch of fixes.

        `imported_since(module)` names the modules that may have taken a function from `module`.
        """
        changed, self._changed = self._changed, set()
        if not changed:
            return
        for site in changed:
            rebind_in_tables(site.tables(), site.swaps())
        functions = [site for site in changed if not site.is_method]
        modules = set().union(*map(imported_since, {site.module for site in functions}))
        rebind_in_modules(modules, {old: new for site in functions for old, new in site.swaps().items()})
        clear_caches()

    def reloaded_targets(self, modules: set[str]) -> set[Target]:
        """The patched targets in `modules` that a reload has defined anew."""
        return {target for target, site in self._sites.items() if site.module in modules and site.was_reloaded()}

    def status(self, fix_id: str) -> Status:
        """Of an installed fix. Another library may have patched the same functions since."""
        layers = self.installed[fix_id]
        sites = [self._sites[target] for target in layers]
        if intrusion := _intrusion(sites):
            return Status(fix_id, State.UNRECOGNIZED, f"since it was applied, {intrusion}")
        wrapped = [f"; another library has since wrapped {site.target}" for site in sites if site.is_wrapped()]
        patched = [f"{'replaced' if layer.replaces else 'wrapped'} {target}" for target, layer in layers.items()]
        return Status(fix_id, State.APPLIED, ", ".join(patched) + "".join(wrapped))


def _intrusion(sites: Iterable[Site]) -> str | None:
    for site in sites:
        if intruder := site.intruder():
            return f"another library has replaced {site.target} with {intruder}"
    return None
