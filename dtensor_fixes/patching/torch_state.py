"""What torch remembers about the functions that it has run, and how to make it forget.

Everything is looked up in `sys.modules`: a part of torch that is not imported has nothing cached.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from dtensor_fixes.patching.heap import objects_of
from dtensor_fixes.patching.import_hook import is_importing
from dtensor_fixes.patching.log import warn_once_per_job

_PROPAGATOR = "torch.distributed.tensor._api:DTensor._op_dispatcher.sharding_propagator"

_CLEAR_NATIVE_PLANS = "torch._C:_clear_DTensor_sharding_propagator_cache"

# No release has all of these.
_CACHE_CLEARERS = (
    _CLEAR_NATIVE_PLANS,
    # Clearing destroys that cache, and asking for it makes a new one at the same address. A fix can land in an import
    # that torch makes while planning, and the dispatcher then stores its plan through the pointer that it took before.
    "torch._C:_get_DTensor_sharding_propagator_cache_stats",
    f"{_PROPAGATOR}._propagate_tensor_meta.cache_clear",
    f"{_PROPAGATOR}._propagate_tensor_meta_cached.cache_clear",
    "torch.distributed.tensor._redistribute:_gen_transform_infos.cache_clear",
    "torch.distributed.tensor._redistribute:clear_redistribute_planner_cache",
    "torch._subclasses.fake_tensor:FakeTensorMode.cache_clear",
    "torch._inductor.decomposition:fast_random_decomps.cache_clear",
)


def clear_caches() -> None:
    propagator = _lookup(_PROPAGATOR)
    if propagator is not None:
        # This cache is per thread and holds a bound method; only a new one is fresh for every thread.
        cache_type = type(propagator.propagate_op_sharding)
        propagator.propagate_op_sharding = cache_type(propagator.propagate_op_sharding_non_cached)
    for op in list(_lookup("torch._ops:cached_ops") or ()):
        op._dispatch_cache.clear()
    for clear in filter(None, map(_lookup, _CACHE_CLEARERS)):
        clear()


def copied_tables() -> list[dict[Any, Any]]:
    """The tables that torch fills from others on import, and which may so have taken an entry of ours."""
    return list(filter(None, [_lookup("torch._inductor.decomposition:decompositions")]))


def warn_of_stale_plans() -> None:
    """Torch's C++ cache of plans is per thread, so plans that have outlived `clear_caches` are another thread's."""
    plan_type = _lookup("torch.distributed.tensor._op_schema:OutputSharding")
    if plan_type is None or _lookup(_CLEAR_NATIVE_PLANS) is None or not _lookup("torch.distributed:is_initialized")():
        return

    def plans_remain() -> bool:
        return bool(objects_of([plan_type]))

    if not plans_remain():
        return
    gc.collect()
    if plans_remain():
        warn_once_per_job(
            "another thread has run DTensor ops, and keeps their sharding plans from before this change of fixes. On "
            "an accelerator, autograd runs backward on such a thread. Choose the fixes before any DTensor op runs, or "
            "call torch._C._clear_DTensor_sharding_propagator_cache() on that thread (for autograd's, in a hook)."
        )


def drop_compiled_code() -> None:
    """Makes `torch.compile`d functions trace again, since their graphs came from the code then in force."""
    if "torch._dynamo" in sys.modules and not is_importing("torch._dynamo"):
        sys.modules["torch._dynamo"].reset_code_caches()


def keep_dynamo_out(function: Callable[..., Any]) -> None:
    """Has Dynamo treat `function` as it does `torch.distributed`: inlined when traced code calls it, but never
    compiled as a frame of its own, which is what happens to code outside torch after a graph break.
    """
    frames = _lookup("torch._C:_dynamo.eval_frame")
    if frames is None:
        return
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        frames.set_code_exec_strategy(code, skip)
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _lookup(path: str) -> Any:
    module, _, attributes = path.partition(":")
    return functools.reduce(
        lambda owner, name: getattr(owner, name, None), attributes.split("."), sys.modules.get(module)
    )
