"""Lets fixes answer for an op with DTensors in hand, where no plan for local tensors can express it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.sharding.extensions import Extensions, extensions_by_op


def rerouting_with(dispatch: Callable[..., object], options: Extensions) -> Callable[..., object]:
    """The C++ dispatcher calls its slow path on a cache miss, and returns what is not a sharding without caching it."""
    extensions_of = extensions_by_op(options, "Reroute", "Fallback")

    @functools.wraps(dispatch)
    def dispatch_or_reroute(
        self: Any, op_call: torch._ops.OpOverload, args: Any, kwargs: Any, *rest: Any, **keywords: Any
    ) -> object:
        reroutes, fallbacks = extensions_of(op_call)
        # loss_parallel() and users bring handlers of their own. On 2.9 warm ops come here, so that is looked up last.
        if reroutes and op_call not in self._custom_op_handlers:
            for reroute in reroutes:
                if (result := reroute.code(op_call, args, kwargs)) is not NotImplemented:
                    return result
        try:
            return dispatch(self, op_call, args, kwargs, *rest, **keywords)
        except RuntimeError as error:
            if op_call in self._custom_op_handlers:
                raise
            for fallback in fallbacks:
                if (result := fallback.code(op_call, args, kwargs, error)) is not NotImplemented:
                    return result
            raise

    return dispatch_or_reroute


def handler_entries(
    handler: Callable[..., object], names: tuple[str, ...]
) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    handlers = DTensor._op_dispatcher._custom_op_handlers
    for op in resolve_ops(names):
        # A handler from outside torch is the user's own repair.
        if op not in handlers or getattr(handlers[op], "__module__", "").startswith("torch."):
            yield handlers, op, handler


def handler_tables() -> list[dict[Any, Any]]:
    return [DTensor._op_dispatcher._custom_op_handlers]
