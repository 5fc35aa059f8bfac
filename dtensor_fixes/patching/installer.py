"""Puts a fix's patches in place, all or none, and takes them out again."""

from __future__ import annotations

import sys

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.own_code import functions_behind
from dtensor_fixes.patching.record import Fix, Patch, Replace, Target
from dtensor_fixes.patching.site import Layer, Site, rebind_aliases
from dtensor_fixes.patching.torch_state import clear_caches, keep_dynamo_out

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
        for function in functions_behind(sys.modules[module]):
            keep_dynamo_out(function)
    return layers


class Installer:
    """Not thread-safe: the patcher holds its lock around every call."""

    def __init__(self) -> None:
        self._sites: dict[Target, Site] = {}
        self._changed: set[Site] = set()

    def site(self, target: Target) -> Site:
        return self._sites.setdefault(target, Site(target))

    def sites_of(self, fix_id: str) -> list[Site]:
        return [site for site in self._sites.values() if fix_id in site.layers]

    def install(self, fix_id: str, layers: Layers) -> None:
        try:
            for target, layer in layers.items():
                self.site(target).add(fix_id, layer)
                self._changed.add(self.site(target))
        except BaseException:
            self.uninstall(fix_id)
            raise

    def uninstall(self, fix_id: str) -> None:
        for site in self.sites_of(fix_id):
            site.remove(fix_id)
            self._changed.add(site)

    def publish(self) -> bool:
        """Brings aliases and caches up to date, once for a batch of fixes. Returns whether anything had changed."""
        if not self._changed:
            return False
        rebind_aliases(self._changed)
        clear_caches()
        self._changed.clear()
        return True
