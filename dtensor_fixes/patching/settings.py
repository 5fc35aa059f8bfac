"""The `DTENSOR_FIXES_*` environment variables."""

import os
import re
from typing import NamedTuple

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.log import warn_once_per_job

DISABLE = "DTENSOR_FIXES_DISABLE"
FORCE = "DTENSOR_FIXES_FORCE"
STRICT = "DTENSOR_FIXES_STRICT"


class Settings(NamedTuple):
    disabled: frozenset[str] = frozenset()
    forced: frozenset[str] = frozenset()
    strict: bool = False


def read_settings(catalog: Catalog) -> Settings:
    strict = os.environ.get(STRICT, "").strip().lower() not in ("", "0", "false", "no", "off")
    return Settings(_read_ids(DISABLE, catalog, strict), _read_ids(FORCE, catalog, strict), strict)


def _read_ids(variable: str, catalog: Catalog, strict: bool) -> frozenset[str]:
    ids = set()
    for word in re.findall(r"""[^\s,;"']+""", os.environ[variable]) if variable in os.environ else ():
        try:
            ids |= {fix.id for fix in catalog.select([word])}
        except ValueError as error:
            message = f"{variable} takes `all`, areas or fix ids, but {error}"
            if strict:
                raise ValueError(message) from None
            warn_once_per_job(message)
    return frozenset(ids)
