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
            # Only a value from arithmetic that is yet to be traced could come to depend on itself.
            if obj.node.expr.is_Symbol and "_compute_proxy" in repr(getattr(getattr(proxy, "f", None), "func", None)):
                note_effect("symint-proxy-cycle", "torch.compile", f"the size {obj} keeps the node that first gave it")
            tracer.sympy_expr_tracker[obj.node.expr] = first

    return set_proxy_slot
