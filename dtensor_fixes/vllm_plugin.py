"""The `vllm.general_plugins` entry point, which vLLM loads in every process that uses it.

That may be one rank of a trainer. Fixes that change collectives would make it disagree with the other ranks, so
they are switched on only in the processes that vLLM itself starts, or where the program imports the package.
"""

import importlib
import multiprocessing
import multiprocessing.util
import sys

from dtensor_fixes._process import CATALOG, PATCHER, start
from dtensor_fixes.patching.record import Fix

__all__ = ["register"]

_PACKAGE = "dtensor_fixes"
# What a fix that lands later may import. Python would run the package on the way to one that is not imported yet.
_SHARED_MODULES = ("checkpoint_writer", "geometry", "offset_mode", "sharding")
_WITHHELD = "only vLLM's plugin has loaded the package in this process; `import dtensor_fixes` enables it"


def register() -> None:
    """Applies the fixes. An error here stops vLLM, which only logs one that the import of a plugin raises."""
    if PATCHER.has_started:
        return
    if _is_started_by_vllm():
        start()
        return
    start(withheld={fix.id: _WITHHELD for fix in CATALOG if not _is_for_vllm(fix)})
    # A forked engine or worker does not load plugins again.
    multiprocessing.util.register_after_fork(register, lambda _: start() if _is_started_by_vllm() else None)
    _forget_the_package()


def _is_for_vllm(fix: Fix) -> bool:
    """The splitter, and the fixes of shapes that its pieces are compiled with."""
    if any(module.startswith("torch.distributed") for module in fix.modules):
        return False
    return fix.library == "vllm" or CATALOG.area_of(fix) == "sizes"


def _is_started_by_vllm() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith("vllm.")


def _forget_the_package() -> None:
    """Makes a later `import dtensor_fixes` run the package again, which switches on the other fixes."""
    for name in _SHARED_MODULES:
        importlib.import_module(f"{_PACKAGE}.{name}")
    del sys.modules[_PACKAGE]
