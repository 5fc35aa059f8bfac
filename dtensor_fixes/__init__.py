"""Repairs DTensor placement logic, meta kernels and FX graph partitioning in the running process.

Importing this package is all it takes. It does not import torch: each fix lands when its target is imported.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from dtensor_fixes._process import CATALOG as _CATALOG
from dtensor_fixes._process import PATCHER as _PATCHER
from dtensor_fixes._process import start as _start
from dtensor_fixes.auditing import audit
from dtensor_fixes.comparing import record
from dtensor_fixes.offset_mode import OffsetMode
from dtensor_fixes.patching.effects import effects
from dtensor_fixes.patching.record import PatchError, State, Status
from dtensor_fixes.ranks import verify_ranks

__version__ = "0.3.0"
__all__ = [
    "OffsetMode",
    "PatchError",
    "State",
    "Status",
    "apply",
    "audit",
    "disabled",
    "effects",
    "record",
    "revert",
    "status",
    "verify_ranks",
]


def status() -> list[Status]:
    """One record per fix, with its `id`, its `state` and the `reason` for that state."""
    return _PATCHER.status()


def apply(*ids: str) -> None:
    """Enables the named fixes, or all, with those that they require. This overrides `DTENSOR_FIXES_DISABLE`."""
    _PATCHER.apply(_CATALOG.select(ids))


def revert(*ids: str) -> None:
    """Disables the named fixes, or all, with those that require them, and restores torch's own functions."""
    _PATCHER.revert(_CATALOG.select(ids))


@contextlib.contextmanager
def disabled(*ids: str) -> Iterator[None]:
    """Reverts the named fixes, or all, for the length of a `with` block. This affects every thread."""
    were_on = _PATCHER.revert(_CATALOG.select(ids))
    try:
        yield
    finally:
        _PATCHER.resume(were_on)


def _bind_submodules() -> None:
    """vLLM's plugin loads submodules before the package, and Python binds only those that it loads afterwards."""
    for name, module in list(sys.modules.items()):
        package, _, attribute = name.rpartition(".")
        if package == __name__:
            globals().setdefault(attribute, module)


_bind_submodules()
_start()
