"""Which fixes a process gets when vLLM loads its plugins there. `dtensor_fixes_vllm` is the entry point.

The process may be one rank of a trainer. Fixes that change collectives would make it disagree with the other ranks,
so they are switched on only in the processes that vLLM itself starts, or where the program imports the package.
"""

import importlib
import multiprocessing
import multiprocessing.util

from dtensor_fixes._process import CATALOG, PATCHER, start
from dtensor_fixes.patching.record import Fix

__all__ = ["register"]

_WITHHELD = "only vLLM's plugin has loaded the package in this process; `import dtensor_fixes` enables it"


def register() -> None:
    """Applies the fixes that this process is to have."""
    _enable_all_if_started_by_vllm()
    if not PATCHER.has_started:
        start(withheld={fix.id: _WITHHELD for fix in CATALOG if not _is_for_vllm(fix)})
        # A forked engine or worker does not load plugins again.
        multiprocessing.util.register_after_fork(register, lambda _: _enable_all_if_started_by_vllm())


def _is_for_vllm(fix: Fix) -> bool:
    """The splitter, and the fixes of shapes that its pieces are compiled with."""
    if any(module.startswith("torch.distributed") for module in fix.modules):
        return False
    return fix.library == "vllm" or CATALOG.area_of(fix) == "sizes"


def _enable_all_if_started_by_vllm() -> None:
    target = getattr(multiprocessing.current_process(), "_target", None)
    if str(getattr(target, "__module__", "")).startswith("vllm."):
        importlib.import_module("dtensor_fixes")
