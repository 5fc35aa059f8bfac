"""Which fixes the user wants. All are on until the environment or `revert` says otherwise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from dtensor_fixes.patching.record import Fix


class Switches:
    def __init__(self, disabled: Mapping[str, str], withheld: Mapping[str, str] | None = None) -> None:
        self._switched_off = dict(disabled)
        self._withheld = dict(withheld or {})
        # Why each disabled fix is disabled. It is replaced, never changed, so it can be read without a lock.
        self.disabled = self._withheld | self._switched_off

    def release(self) -> None:
        self._withheld.clear()
        self.disabled = dict(self._switched_off)

    def switch_on(self, fixes: Iterable[Fix]) -> None:
        for fix in fixes:
            self._switched_off.pop(fix.id, None)
        self.disabled = self._withheld | self._switched_off

    def switch_off(self, fixes: Iterable[Fix]) -> list[Fix]:
        """Returns those that were on."""
        were_on = [fix for fix in fixes if fix.id not in self._switched_off]
        self._switched_off.update({fix.id: "reverted" for fix in were_on})
        self.disabled = self._withheld | self._switched_off
        return were_on
