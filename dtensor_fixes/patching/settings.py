"""The `DTENSOR_FIXES_*` environment variables."""

import os
import re
from typing import NamedTuple

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.log import warn_once_per_job

DISABLE = "DTENSOR_FIXES_DISABLE"
FORCE = "DTENSOR_FIXES_FORCE"
ONLY = "DTENSOR_FIXES_ONLY"
STRICT = "DTENSOR_FIXES_STRICT"
# An empty variable counts as unset, so the empty list has a name.
NONE = "none"


class Settings(NamedTuple):
    disabled: frozenset[str] = frozenset()
    forced: frozenset[str] = frozenset()
    strict: bool = False
    # Those that `ONLY` neither names nor needs.
    left_out: frozenset[str] = frozenset()

    def reasons_for_disabling(self) -> dict[str, str]:
        return dict.fromkeys(self.left_out, f"not named in {ONLY}") | dict.fromkeys(
            self.disabled, f"named in {DISABLE}"
        )


def read_settings(catalog: Catalog) -> Settings:
    strict = os.environ.get(STRICT, "").strip().lower() not in ("", "0", "false", "no", "off")
    disabled, forced = _read_ids(DISABLE, catalog, strict), _read_ids(FORCE, catalog, strict)
    if not _words_in(ONLY):
        return Settings(disabled, forced, strict)
    wanted = catalog.with_requirements(map(catalog.find, _read_ids(ONLY, catalog, strict)))
    return Settings(disabled, forced, strict, frozenset(fix.id for fix in catalog) - {fix.id for fix in wanted})


def _words_in(variable: str) -> list[str]:
    return re.findall(r"""[^\s,;"']+""", os.environ[variable]) if variable in os.environ else []


def _read_ids(variable: str, catalog: Catalog, strict: bool) -> frozenset[str]:
    ids = set()
    for word in _words_in(variable):
        if word.lower() == NONE:
            continue
        try:
            ids |= {fix.id for fix in catalog.select([word])}
        except ValueError as error:
            message = f"{variable} takes `all`, areas or fix ids, but {error}"
            if strict:
                raise ValueError(message) from None
            warn_once_per_job(message)
    return frozenset(ids)
