"""Where a value can be had: from a node, by a read placed right after a node, or put together from parts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from fx_partition.nodes import VALUE_KEYS, Symbol, add_node, layout_of, plain_symbol, recorded_value
from fx_partition.reshapes import Reshapes


@dataclass(frozen=True)
class Read:
    """A call that is not in the graph: ``target(operand, *args)``, to be made directly after ``anchor``."""

    target: Callable[..., Any]
    operand: Node | Read
    args: tuple[int, ...]
    anchor: Node | Read
    value: Any = field(compare=False)

    @property
    def name(self) -> str:
        what = self.target.__name__.partition(".")[0].removeprefix("sym_")
        return "_".join((self.operand.name, what, *map(str, self.args))).replace("-", "minus")

    @property
    def meta(self) -> dict[str, Any]:
        return {key: self.value for key in VALUE_KEYS if key in self.operand.meta}

    def write(self, graph: Graph, operand: Node, keep_name: bool = True) -> Node:
        name = self.name if keep_name else None
        node = add_node(graph, "call_function", self.target, (operand, *self.args), {}, name)
        node.meta.update(self.meta)
        return node


@dataclass(frozen=True)
class Bundle:
    """A ``torch.Size``, tuple or list, to be put together wherever it is used."""

    kind: type[Any]
    items: tuple[Source, ...]

    def write(self, graph: Graph, items: list[Any]) -> Any:
        if self.kind is tuple or issubclass(self.kind, list):
            return self.kind(items)
        if hasattr(self.kind, "_fields"):
            return self.kind(*items)
        # A plain tuple is no stand-in for these: x.new(size) allocates, where x.new(tuple) copies the numbers.
        node = add_node(graph, "call_function", self.kind, (items,), {}, self.kind.__name__.lower())
        values = [recorded_value(item) if isinstance(item, Node) else item for item in items]
        if all(value is not None for value in values):
            keys = {key for item in items if isinstance(item, Node) for key in VALUE_KEYS if key in item.meta}
            node.meta.update(dict.fromkeys(keys, self.kind(values)))
        return node


Source = Any  # a Node, a Read, a Bundle or a constant


def anchor_of(source: Node | Read) -> Node:
    """Return the node in whose piece the value is computed."""
    while isinstance(source, Read):
        source = source.anchor
    return source


def parts_of(source: Source) -> list[Node | Read]:
    """Return the nodes and reads that a source consists of."""
    if isinstance(source, Bundle):
        return [part for item in source.items for part in parts_of(item)]
    return [source] if isinstance(source, (Node, Read)) else []


def unpacked(source: Node | Read, value: tuple[Any, ...] | list[Any]) -> Bundle:
    """Return a sequence as a bundle of its elements, each taken out where the sequence is made."""
    reads = (Read(operator.getitem, source, (index,), source, item) for index, item in enumerate(value))
    return Bundle(type(value), tuple(reads))


def symbols_offered(source: Node | Read, value: Any) -> Iterator[tuple[Symbol, Node | Read]]:
    """Yield each symbol that can be read off the value, with the way to read it."""
    if (symbol := plain_symbol(value)) is not None:
        yield symbol, source
    elif isinstance(value, torch.Tensor) and value._has_symbolic_sizes_strides:
        for target, args, number in layout_of(value):
            yield from symbols_offered(Read(target, source, args, source, number), number)
    elif isinstance(value, (tuple, list)):
        for read in unpacked(source, value).items:
            yield from symbols_offered(read, read.value)


class SymbolSources:
    """The earliest source of each symbol. The graph is searched only as far as the questions require."""

    def __init__(self, reshapes: Reshapes) -> None:
        def offers(node: Node) -> Iterator[tuple[Symbol, Node | Read]]:
            return symbols_offered(node, reshapes.value_at(node, reshapes.position[node] + 1))

        inputs = [node for node in reshapes.nodes if node.op == "placeholder"]
        # A size that the caller passes needs no read, so it is preferred to the tensor that it belongs to.
        inputs.sort(key=lambda node: isinstance(recorded_value(node), torch.Tensor))
        self.of_inputs: dict[Symbol, Node | Read] = {}
        for node in inputs:
            for symbol, source in offers(node):
                self.of_inputs.setdefault(symbol, source)
        self._found = dict(self.of_inputs)
        self._unsearched = (offer for node in reshapes.nodes for offer in offers(node))

    def get(self, symbol: Symbol) -> Node | Read | None:
        while symbol not in self._found and (offer := next(self._unsearched, None)):
            self._found.setdefault(*offer)
        return self._found.get(symbol)
