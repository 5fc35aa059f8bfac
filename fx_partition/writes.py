"""Which nodes of a Dynamo graph may write to which memory."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves

from fx_partition.nodes import called_name, recorded_value
from fx_partition.reshapes import is_in_place

# `x += y` is `operator.iadd` in the graph, and `x.__iadd__(y)` if it is spelt out.
AUGMENTED = "add sub mul matmul div truediv floordiv mod pow and or xor lshift rshift"
WRITING_OPERATORS = frozenset({"setitem", *(f"i{name}" for name in AUGMENTED.split())})
# These write to operands, such as running statistics, which neither their names nor their schemas say.
SILENT_WRITERS = ("batch_norm", "instance_norm", "rrelu", "fused_moving_avg")


def memory_in(nodes: list[Node]) -> set[Hashable]:
    """Return a key for each storage in the nodes' values. Views of one tensor share theirs."""
    values = [value for node in nodes for value in tree_leaves(recorded_value(node))]
    return {value.untyped_storage()._cdata for value in values if is_plain_tensor(value)}


def is_plain_tensor(value: Any) -> bool:
    """A subclass or a sparse tensor hides the memory that it uses."""
    return type(value) is torch._subclasses.FakeTensor and value.layout == torch.strided


def written_operands(node: Node) -> list[Node]:
    """Return the operands that the node may write to, or may expose to writes that cannot be followed."""
    if node.op == "output":
        return []
    name = called_name(node)
    if name is None or is_silent_writer(node, name) or hides_memory(node):
        return node.all_input_nodes
    if isinstance(node.target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return nodes_in(written_by_schema(node))
    if is_in_place(name) or name.strip("_") in WRITING_OPERATORS or has_inplace_flag(node):
        return nodes_in(node.args[0]) if node.args else node.all_input_nodes
    return nodes_in(node.kwargs.get("out"))


def is_silent_writer(node: Node, name: str) -> bool:
    if name in ("embedding", "embedding_bag"):
        # With a max_norm, the only float that they take, they renormalize the table.
        return node.kwargs.get("max_norm") is not None or any(isinstance(arg, float) for arg in node.args[2:4])
    return any(family in name for family in SILENT_WRITERS)


def hides_memory(node: Node) -> bool:
    values = tree_leaves(recorded_value(node))
    return any(isinstance(value, torch.Tensor) and not is_plain_tensor(value) for value in values)


def has_inplace_flag(node: Node) -> bool:
    """Is this like ``F.relu(x, inplace=True)``? The flag may be positional, but the result is then its operand."""
    if getattr(node.target, "__module__", None) != "torch.nn.functional":
        return False
    has_flag = any(arg is True for arg in (*node.args, *node.kwargs.values()))
    return has_flag and any(recorded_value(operand) is recorded_value(node) for operand in node.all_input_nodes)


def written_by_schema(node: Node) -> list[Any]:
    """Return the arguments that the op declares as written; for a call without an overload, that any overload does."""
    op: Any = node.target
    overloads = [op] if isinstance(op, torch._ops.OpOverload) else [getattr(op, name) for name in op.overloads()]
    written = []
    for overload in overloads:
        for index, parameter in enumerate(overload._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                is_positional = index < len(node.args) and not parameter.kwarg_only
                written.append(node.args[index] if is_positional else node.kwargs.get(parameter.name))
    return written


def nodes_in(argument: Any) -> list[Node]:
    found: list[Node] = []
    map_arg(argument, found.append)
    return found
