import functools
from collections.abc import Callable
from typing import Any

from torch.types import py_sym_types

from dtensor_fixes.patching.effects import note_effect


def keeping_first_provider(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def set_proxy_slot(obj: Any, tracer: Any, proxy: Any) -> None:
        first = tracer.sympy_expr_tracker.get(obj.node.expr) if isinstance(obj, py_sym_types) else None
        original(obj, tracer, proxy)
        if first is not None:
            if _could_close_cycle(obj, proxy):
                note_effect("symint-proxy-cycle", "torch.compile", f"the size {obj} keeps the node that first gave it")
            tracer.sympy_expr_tracker[obj.node.expr] = first

    return set_proxy_slot


def _could_close_cycle(size: Any, proxy: Any) -> bool:
    """Whether arithmetic that is yet to be traced has led from another expression back to a bare symbol."""
    operands = getattr(getattr(proxy, "f", None), "keywords", {}).get("args", ())
    symbolic = [each.node.expr for each in operands if isinstance(each, py_sym_types)]
    return size.node.expr.is_Symbol and any(expression != size.node.expr for expression in symbolic)
