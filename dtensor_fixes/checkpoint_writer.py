"""Gives the process that writes an asynchronous checkpoint the fixes and the knowledge of the one that asked for it.

With `AsyncCheckpointerType.PROCESS`, a spawned child works out which rows each rank holds. It has only the fixes
that its own imports bring, and has not seen the model being sharded. So every request carries both along, and
unpickling it imports this package.
"""

from __future__ import annotations

import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

from dtensor_fixes._process import CATALOG, PATCHER


def inform_writers(executor: ModuleType) -> None:
    # fsdp-over-interleaved does not apply to a release that lacks the class.
    if hasattr(executor, "_AsyncCheckpointRequest"):
        ForkingPickler.register(executor._AsyncCheckpointRequest, _reduce_request)


def _reduce_request(request: Any) -> tuple[Any, ...]:
    from torch.distributed.checkpoint._traverse import traverse_state_dict
    from torch.distributed.tensor import DTensor

    from dtensor_fixes.sharding.misdescribed import is_misdescribed, layout_of

    if "dtensor_fixes" not in sys.modules:
        # Only vLLM's plugin is loaded. Pickling a function of the package would import it, and enable every fix.
        return request.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    values: list[Any] = []
    traverse_state_dict(request.staged_state_dict, lambda path, value: values.append(value))
    layouts = {layout_of(value) for value in values if isinstance(value, DTensor) and is_misdescribed(value._spec)}
    return _rebuild_request, (type(request), PATCHER.enabled_ids(), layouts), vars(request)


def _rebuild_request(request_type: type, enabled_ids: list[str], layouts: set[Any]) -> Any:
    from dtensor_fixes.sharding.misdescribed import misdescribed_layouts

    if enabled_ids != PATCHER.enabled_ids():
        PATCHER.revert(fix for fix in CATALOG if fix.id not in enabled_ids)
        PATCHER.resume([fix for fix in CATALOG if fix.id in enabled_ids])
    misdescribed_layouts().update(layouts)
    return object.__new__(request_type)
