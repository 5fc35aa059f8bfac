import functools
from collections.abc import Callable
from typing import Any

from torch.types import py_sym_types


def keeping_first_provider(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def set_proxy_slot(obj: Any, tracer: Any, proxy: Any) -> None:
        first = tracer.sympy_expr_tracker.get(obj.node.expr) if isinstance(obj, py_sym_types) else None
        original(obj, tracer, proxy)
        if first is not None:
            tracer.sympy_expr_tracker[obj.node.expr] = first

    return set_proxy_slot
