"""The dispatcher's table of the functions that take over an op."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.ops import resolve_ops


def handler_entries(
    handler: Callable[..., object], names: tuple[str, ...]
) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    handlers = DTensor._op_dispatcher._custom_op_handlers
    for op in resolve_ops(names):
        # A handler from anywhere else is the user's own repair. A fix may take over from one that it requires.
        if op not in handlers or getattr(handlers[op], "__module__", "").startswith(("torch.", "dtensor_fixes.")):
            yield handlers, op, handler


def going_on_as_usual(handler: Callable[..., object]) -> Callable[..., object]:
    """Marks a handler that only takes short cuts, so that the calls which it hands back get the whole pipeline."""
    handler.goes_on_as_usual = True  # type: ignore[attr-defined]
    return handler


def handler_tables() -> list[dict[Any, Any]]:
    return [DTensor._op_dispatcher._custom_op_handlers]
