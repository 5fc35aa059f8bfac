"""Reads of a tensor's size, stride or numel, and how to answer them without the tensor."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from fx_partition.nodes import called_name, recorded_value, settled_expression
from fx_partition.reshapes import Reshapes
from fx_partition.sources import Bundle, Read, Source, SymbolSources, anchor_of

# What each spelling of a read asks for.
QUANTITIES = {
    "size": "size",
    "sym_size": "size",
    "shape": "size",
    "len": "size",
    "stride": "stride",
    "sym_stride": "stride",
    "numel": "numel",
    "sym_numel": "numel",
    "nelement": "numel",
    "storage_offset": "storage_offset",
    "sym_storage_offset": "storage_offset",
    "dim": "rank",
    "ndim": "rank",
    "ndimension": "rank",
}
# Ops that take a tensor only for its shape, and the op that takes the shape itself.
SHAPE_TAKERS = {"view_as": "view", "reshape_as": "reshape", "expand_as": "expand"}


def hoist_sym_sizes(graph_module: GraphModule) -> GraphModule:
    """Move each read of a size, stride or numel up to its tensor's producer, in place, and return the module.

    Wherever the graph is then cut, an integer crosses the cut in place of the tensor::

        x = torch.cat([i, i])          x = torch.cat([i, i])
        y = attention(x)               rows = sym_size(x, 0)
        shape = x.shape         ->     y = attention(x)
        z = y.view(shape)              z = y.view(torch.Size([rows, 8]))

    A size that the graph already has as a SymInt is not read again, and a static one becomes a constant. A read
    never moves above an op that reshapes its tensor in place.
    """
    graph = graph_module.graph
    answers = Sizes(graph_module).answers
    inputs = graph.find_nodes(op="placeholder")
    written: dict[Read, Node] = {}
    last_after: dict[Node, Node] = {}

    def write(source: Source) -> Any:
        if isinstance(source, Bundle):
            return source.write(graph, [write(item) for item in source.items])
        if not isinstance(source, Read):
            return source
        if source not in written:
            operand, anchor = write(source.operand), anchor_of(source)
            anchor = inputs[-1] if anchor.op == "placeholder" else anchor
            with graph.inserting_after(last_after.get(anchor, anchor)):
                last_after[anchor] = written[source] = source.write(graph, operand)
        return written[source]

    for user in dict.fromkeys(user for read in answers for user in read.users if user not in answers):
        with graph.inserting_before(user):
            user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda node: write(answers.get(node, node)))
    for read in reversed(answers):
        graph.erase_node(read)
    graph_module.recompile()
    return graph_module


class Sizes:
    """The size reads of a graph, each with a source that gives the same answer earlier. The graph is not changed."""

    def __init__(self, graph_module: GraphModule) -> None:
        self.reshapes = reshapes = Reshapes(graph_module)
        self.symbols = SymbolSources(reshapes)
        self.answers: dict[Node, Source] = {}
        for node in reshapes.nodes:
            name = called_name(node)
            if name in QUANTITIES or name in ("getattr", "getitem", "Size"):
                answer = self._answer(node) if node.args else None
                if answer is not None:
                    self.answers[node] = answer

    def shape_taken_by(self, node: Node) -> Bundle | None:
        """Return the shape of ``other`` in ``x.view_as(other)`` and the like, or None for any other node."""
        if called_name(node) not in SHAPE_TAKERS or len(node.args) != 2 or not isinstance(other := node.args[1], Node):
            return None
        if node.op == "call_method" and "example_value" not in node.meta:
            return None  # from symbolic_trace: nothing holds a caller to the shapes that were recorded afterwards
        value = self.reshapes.value_at(other, self.reshapes.position[node])
        return None if value is None else self._whole("size", other, node, value.shape)

    def _answer(self, node: Node) -> Source | None:
        subject = node.args[0]
        if node.target is torch.Size:
            if not isinstance(subject, (tuple, list)):
                return None
            return Bundle(torch.Size, tuple(self.answers.get(item, item) for item in subject))
        if not isinstance(subject, Node):
            return None
        if node.target is operator.getitem:
            whole, index = self.answers.get(subject), node.args[1]
            if not isinstance(whole, Bundle) or len(node.all_input_nodes) > 1:
                return None
            return Bundle(whole.kind, whole.items[index]) if isinstance(index, slice) else whole.items[index]
        quantity = quantity_read(node)
        if quantity is None or len(node.all_input_nodes) > 1:
            return None
        value = recorded_value(node)
        if quantity == "rank":
            return value
        if quantity in ("numel", "storage_offset"):
            return self._number(quantity, subject, (), node, value)
        dim = dim_read(node)
        if dim is not None:
            return self._number(quantity, subject, (dim,), node, value)
        return None if value is None else self._whole(quantity, subject, node, value)

    def _whole(self, quantity: str, tensor: Node, reader: Node, values: Any) -> Bundle:
        items = (self._number(quantity, tensor, (dim,), reader, value) for dim, value in enumerate(values))
        return Bundle(torch.Size if quantity == "size" else tuple, tuple(items))

    def _number(self, quantity: str, tensor: Node, args: tuple[int, ...], reader: Node, value: Any) -> Source:
        if not has_asserted_size(recorded_value(tensor)) and (known := self._already_known(value, reader)) is not None:
            return known
        anchor, operand = self.reshapes.last_set(tensor, before=reader)
        packet = getattr(torch.ops.aten, f"sym_{quantity}")
        return Read(packet.int if args else packet.default, operand, args, anchor, value)

    def _already_known(self, value: Any, reader: Node) -> Source | None:
        """Return the value as a constant, or as a SymInt that the graph has before ``reader``."""
        if isinstance(value, int):
            return value
        if (expression := settled_expression(value)) is None:
            return None
        if expression.is_Integer:
            return int(expression)
        known = self.symbols.get(expression) if expression.is_Symbol else None
        if known is None or not self._precedes(anchor_of(known), reader):
            return None
        if isinstance(known, Node):
            return self.answers.get(known, known)
        # make_fx gives input sizes that happen to be equal one symbol, and nothing checks that they stay equal.
        return None if expression in self.symbols.of_inputs else known

    def _precedes(self, first: Node, second: Node) -> bool:
        return self.reshapes.position[first] < self.reshapes.position[second]


def has_asserted_size(tensor: Any) -> bool:
    """Is a size known only because a runtime assertion says so? That assertion must read the real one."""
    sizes = tensor.shape if isinstance(tensor, torch.Tensor) else ()
    return any(isinstance(size, torch.SymInt) and settled_expression(size) is None for size in sizes)


def quantity_read(node: Node) -> str | None:
    """Return which of a tensor's quantities the node reads, or None if it is not such a read."""
    is_shape_attribute = node.target is getattr and node.args[1] in ("shape", "ndim")
    name = node.args[1] if is_shape_attribute else called_name(node)
    if not node.args or not isinstance(node.args[0], Node) or name not in QUANTITIES:
        return None
    subject = recorded_value(node.args[0])
    if subject is None:  # lists and sizes have a len or a numel too
        return None if name in ("len", "numel") else QUANTITIES[name]
    return QUANTITIES[name] if isinstance(subject, torch.Tensor) else None


def dim_read(node: Node) -> Any:
    """Return the dimension that a read of a size or stride asks for, or None if it asks for all."""
    if node.target is len:
        return 0
    if node.target is getattr:
        return None
    return node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
