"""Which fixes the user wants. All are on until the environment or `revert` says otherwise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.record import Fix


class Switches:
    def __init__(
        self, catalog: Catalog, disabled: Mapping[str, str], withheld: Mapping[str, str] | None = None
    ) -> None:
        self._fixes = catalog.with_requirements(catalog)
        self._switched_off = dict(disabled)
        self._withheld = dict(withheld or {})
        # Why each disabled fix is disabled. It is replaced, never changed, so it can be read without a lock.
        self.disabled = self._with_dependents()

    def release(self) -> None:
        self._withheld.clear()
        self.disabled = self._with_dependents()

    def switch_on(self, fixes: Iterable[Fix]) -> None:
        for fix in fixes:
            self._switched_off.pop(fix.id, None)
        self.disabled = self._with_dependents()

    def switch_off(self, fixes: Iterable[Fix]) -> list[Fix]:
        """Returns those that were on."""
        were_on = [fix for fix in fixes if fix.id not in self._switched_off]
        self._switched_off.update({fix.id: "reverted" for fix in were_on})
        self.disabled = self._with_dependents()
        return were_on

    def _with_dependents(self) -> dict[str, str]:
        disabled = {**self._withheld, **self._switched_off}
        for fix in self._fixes:
            for required in disabled.keys() & fix.requires:
                disabled.setdefault(fix.id, f"it requires {required}, which is disabled")
        return disabled
