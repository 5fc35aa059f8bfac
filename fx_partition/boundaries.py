"""What crosses the boundary of each piece."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from fx_partition.assignment import STITCHING
from fx_partition.nodes import SCALAR_TYPES, Symbol, expressions_in, plain_symbol
from fx_partition.sizes import Sizes, dim_read, quantity_read
from fx_partition.sources import Bundle, Read, Source, anchor_of, unpacked


@dataclass
class Outline:
    """The contents and signature of one piece, or of the stitching graph, in terms of the unsplit graph."""

    number: int
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[Node | Read, Any] = field(default_factory=dict)  # each with its value on entry
    outputs: dict[Node | Read, None] = field(default_factory=dict)
    start: int = 0  # the position in the unsplit graph at which the piece begins to run


class Boundaries:
    """Outlines every piece of an assignment, so that only tensors and scalars pass from one to another."""

    def __init__(self, sizes: Sizes, piece_of: dict[Node, int], local_attributes: set[Node]) -> None:
        self.sizes = sizes
        self.piece_of = piece_of
        self.local_attributes = local_attributes
        self.reads_after: dict[Node | Read, dict[Read, None]] = {}
        self.shapes_taken: dict[Node, Bundle] = {}

        position = sizes.reshapes.position
        self.outlines = {number: Outline(number) for number in sorted({STITCHING, *piece_of.values()})}
        for node, number in piece_of.items():
            if node not in local_attributes:
                self.outlines[number].nodes.append(node)
        self.stitching, *self.pieces = self.outlines.values()
        start = 0
        for piece in self.pieces:
            # Arithmetic that was moved here from an earlier piece does not count as the beginning.
            start = piece.start = next((position[n] for n in piece.nodes if position[n] >= start), start)
            for node in piece.nodes:
                self._supply_operands(node, piece)
            self._supply_symbols(piece)
        self.stitching.start = len(position)  # all that it takes from the pieces is what the graph returns
        for node in (*self.stitching.nodes, sizes.reshapes.nodes[-1]):
            self._supply_operands(node, self.stitching)

    def _supply_operands(self, node: Node, outline: Outline) -> None:
        operands = node.all_input_nodes
        if len(operands) == 2 and not self._has(operands[1], outline) and (shape := self.sizes.shape_taken_by(node)):
            self.shapes_taken[node] = shape
            self._supply(shape, outline, node)
            operands = operands[:1]
        for operand in operands:
            if not self._has(operand, outline):
                self._supply(self.sizes.answers.get(operand, operand), outline, node)

    def _has(self, node: Node, outline: Outline) -> bool:
        return self.piece_of.get(node) == outline.number or node in outline.inputs

    def _supply(self, source: Source, outline: Outline, user: Node) -> None:
        """Arrange for the source to be at hand in the outline."""
        if isinstance(source, Bundle):
            for item in source.items:
                self._supply(item, outline, user)
            return
        if not isinstance(source, (Node, Read)) or source in self.local_attributes:
            return
        read = source
        while isinstance(read, Read):
            self.reads_after.setdefault(read.anchor, {})[read] = None
            read = read.anchor
        home = self.piece_of[read]
        if home == outline.number:
            return
        value = source.value if isinstance(source, Read) else self.sizes.reshapes.value_at(source, outline.start)
        if isinstance(value, (tuple, list)):
            self._supply(unpacked(source, value), outline, user)
            return
        if home != STITCHING:
            check_can_cross(source, value, user)
            self.outlines[home].outputs[source] = None
        outline.inputs[source] = value

    def _supply_symbols(self, piece: Outline) -> None:
        """Pass the symbols that the inputs' shapes are written in, and put the base symbol first.

        A compiler needs ``s0`` to size the output for an input of ``2*s0`` rows, and vLLM takes a piece's first
        SymInt for the number of tokens.
        """
        symbols, of_inputs = self.sizes.symbols, self.sizes.symbols.of_inputs
        expressions = {expression for value in piece.inputs.values() for expression in expressions_in(value)}
        used = {symbol for expression in expressions for symbol in expression.free_symbols}
        passed = {plain_symbol(value): source for source, value in piece.inputs.items()}

        def supply(symbol: Symbol) -> Node | Read | None:
            source = passed.get(symbol) or symbols.get(symbol)
            source = self.sizes.answers.get(source, source)
            if source is None or self.piece_of[anchor_of(source)] >= piece.number:
                return None
            self._supply(source, piece, piece.nodes[0])
            return source

        for symbol in sorted(used, key=str):
            if symbol not in expressions or isinstance(of_inputs.get(symbol), Node):
                supply(symbol)
        base = next((symbol for symbol in of_inputs if symbol in used), next(iter(of_inputs), None))
        takes_symint = any(isinstance(value, torch.SymInt) for value in piece.inputs.values())
        if base is not None and (takes_symint or isinstance(of_inputs[base], Node)) and (first := supply(base)):
            piece.inputs = {first: piece.inputs[first], **piece.inputs}


def check_can_cross(source: Node | Read, value: Any, user: Node) -> None:
    if isinstance(value, (torch.Tensor, *SCALAR_TYPES)):
        return
    if value is None:
        is_indexed = user.target is operator.getitem and user.args[0] is source
        is_whole_size = (
            isinstance(source, Node) and quantity_read(source) in ("size", "stride") and dim_read(source) is None
        )
        if is_indexed or is_whole_size:
            raise ValueError(
                f"cannot split this graph: '{user.name}' uses '{source.name}' across a cut, and without "
                "meta['example_value'] or meta['val'] there is no telling what that holds. "
                "Capture the graph with torch.compile, torch.export or make_fx."
            )
    elif not isinstance(value, (torch.ScriptObject, torch._library.fake_class_registry.FakeScriptObject)):
        raise ValueError(
            f"cannot split this graph: '{user.name}' uses '{source.name}' across a cut, but that is a "
            f"{type(value).__name__}, and only tensors and scalars can cross. Choose other splitting ops."
        )
