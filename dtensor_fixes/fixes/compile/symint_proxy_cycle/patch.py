from typing import Any

from torch.types import py_sym_types

from dtensor_fixes.patching.effects import note_effect


def keep_first_provider(original: bool, obj: Any, tracer: Any) -> bool:
    # The first value that provides a symbol keeps it. A later one may be
    # derived from it, as (4 * s0) // 4 is, and would depend on itself.
    return original and obj.node.expr not in tracer.sympy_expr_tracker


def note_kept_provider(obj: Any, tracer: Any, proxy: Any) -> None:
    if obj.node.expr in tracer.sympy_expr_tracker and _could_close_cycle(obj, proxy):
        note_effect("symint-proxy-cycle", "torch.compile", f"the size {obj} keeps the node that first gave it")


def _could_close_cycle(size: Any, proxy: Any) -> bool:
    """Whether arithmetic that is yet to be traced has led from another expression back to a bare symbol."""
    operands = getattr(getattr(proxy, "f", None), "keywords", {}).get("args", ())
    return any(isinstance(operand, py_sym_types) and operand.node.expr != size.node.expr for operand in operands)
