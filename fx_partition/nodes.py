"""Single nodes: what one calls, which value tracing recorded for it, and how to add one quickly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Graph, Node

# Dynamo records a node's value under the first key, make_fx and export under the second.
VALUE_KEYS = ("example_value", "val")
# A piece numbers its nodes afresh, and keeps under this key what each was called in the unsplit graph.
UNSPLIT_NAME = "unsplit_name"
SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
SCALAR_TYPES = (*SYMBOLIC_TYPES, int, float, complex)
TRUSTED_PACKAGES = ("torch", "_operator", "builtins", "math")

Symbol = Any  # a sympy.Symbol; importing sympy takes longer than splitting a graph


def recorded_value(node: Node) -> Any:
    """Return the fake value that tracing recorded for the node, or None if there is none."""
    meta = node.meta
    return meta["example_value"] if "example_value" in meta else meta.get("val")


def called_name(node: Node) -> str | None:
    """Return one name for all spellings of a call: ``"t_"`` for ``x.t_()`` and for ``torch.ops.aten.t_.default(x)``.

    A custom op keeps its namespace. The name is None where the node may run any Python code, and empty where it
    calls nothing.
    """
    op = node.op
    if op == "call_function":
        return function_name(node.target)
    if op == "call_method":
        return str(node.target)
    return None if op == "call_module" and not is_input_check(node) else ""


@lru_cache(maxsize=1024)
def function_name(function: Any) -> str | None:
    if isinstance(function, torch._ops.OpOverload):
        function = function.overloadpacket
    if isinstance(function, torch._ops.OpOverloadPacket):
        return function._qualified_op_name.removeprefix("aten::")
    if isinstance(function, torch._ops.HigherOrderOperator):
        return None
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    return getattr(function, "__name__", None) if module.partition(".")[0] in TRUSTED_PACKAGES else None


def is_input_check(node: Node) -> bool:
    """Is this the call with which ``ExportedProgram.module()`` checks the shapes of its inputs?"""
    return node.op == "call_module" and node.target == "_guards_fn"


def add_node(
    graph: Graph, op: str, target: Any, args: Any, kwargs: Any, name: str | None, type_expr: Any = None
) -> Node:
    """``create_node`` without the search of the arguments for raw SymInts, which can double its cost."""
    node = graph.create_node(op, target, name=name, type_expr=type_expr)
    node._update_args_kwargs(args, kwargs)
    return node


def layout_of(tensor: torch.Tensor) -> Iterator[tuple[Any, tuple[int, ...], Any]]:
    """Yield each number of a tensor's layout as (the op that reads it, that op's further arguments, the number)."""
    aten = torch.ops.aten
    for dim, size in enumerate(tensor.shape):
        yield aten.sym_size.int, (dim,), size
    if tensor.layout == torch.strided:
        for dim, stride in enumerate(tensor.stride()):
            yield aten.sym_stride.int, (dim,), stride
        yield aten.sym_storage_offset.default, (), tensor.storage_offset()


def expressions_in(value: Any) -> list[Any]:
    """Return the symbolic expressions of a scalar, or those in a tensor's layout."""
    if isinstance(value, SYMBOLIC_TYPES):
        return [value.node.expr]
    if isinstance(value, torch.Tensor) and value._has_symbolic_sizes_strides:
        return [number.node.expr for _, _, number in layout_of(value) if isinstance(number, torch.SymInt)]
    return []


def settled_expression(value: Any) -> Any:
    """Return the expression that may stand in for a SymInt, or None if it must be computed as the graph says.

    ``torch._check(u0 == s0)`` replaces u0 with s0. Using s0 in its place would leave that check unable to fail.
    """
    if not isinstance(value, torch.SymInt):
        return None
    traced, current = value.node._expr, value.node.expr
    if traced != current and any(map(value.node.shape_env.is_unbacked_symint, traced.free_symbols)):
        return None
    return current


def plain_symbol(value: Any) -> Symbol | None:
    """Return the symbol that the value is, or None if it is anything else, such as ``2*s0``."""
    expression = settled_expression(value)
    return expression if expression is not None and expression.is_Symbol else None
