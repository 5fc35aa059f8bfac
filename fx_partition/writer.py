"""Writes the graphs that the outlines describe."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from fx_partition.boundaries import Boundaries, Outline
from fx_partition.modes import Modes, ModeWriter
from fx_partition.nodes import UNSPLIT_NAME, VALUE_KEYS, add_node, called_name, recorded_value
from fx_partition.sizes import SHAPE_TAKERS
from fx_partition.sources import Bundle, Read, Source, unpacked


class GraphWriter:
    """A new graph, and what stands in it for each value of the unsplit graph.

    Compile caches are keyed on a graph's code, with only the names of its inputs left out. So a piece does not keep
    the names of its nodes: ``linear_4`` in one layer and ``linear_8`` in the next must both become ``linear``.
    """

    def __init__(self, boundaries: Boundaries, keeps_names: bool) -> None:
        self.boundaries = boundaries
        self.keeps_names = keeps_names
        self.graph = Graph()
        self.copies: dict[Node | Read, Node] = {}

    def lookup(self, source: Source) -> Any:
        if (copy := self.copies.get(source)) is not None:
            return copy
        if isinstance(source, Bundle):
            return source.write(self.graph, [self.lookup(item) for item in source.items])
        if not isinstance(source, (Node, Read)):
            return source
        if isinstance(source, Read):
            return self.lookup(unpacked(source, source.value))
        if source in self.boundaries.sizes.answers:
            return self.lookup(self.boundaries.sizes.answers[source])
        if source in self.boundaries.local_attributes:
            return self.copy(source)
        return self.lookup(unpacked(source, recorded_value(source)))

    def copy(self, node: Node) -> Node:
        name = node.name if self.keeps_names else None
        if (shape := self.boundaries.shapes_taken.get(node)) is not None:
            target = getattr(torch.ops.aten, SHAPE_TAKERS[str(called_name(node))]).default
            args = (self.lookup(node.args[0]), [self.lookup(item) for item in shape.items])
            copy = add_node(self.graph, "call_function", target, args, {}, name)
        else:
            args, kwargs = map_arg(node.args, self.lookup), node.kwargs and map_arg(node.kwargs, self.lookup)
            copy = add_node(self.graph, node.op, node.target, args, kwargs, name, node.type)
        copy.meta.update(node.meta)
        copy.meta[UNSPLIT_NAME] = node.name
        self.copies[node] = copy
        return copy

    def add_reads_after(self, anchor: Node | Read) -> None:
        for read in self.boundaries.reads_after.get(anchor, ()):
            self.copies[read] = read.write(self.graph, self.lookup(read.operand), self.keeps_names)
            self.copies[read].meta[UNSPLIT_NAME] = read.name
            self.add_reads_after(read)

    def add_inputs(self, inputs: dict[Node | Read, Any]) -> None:
        names: set[str] = set()
        for source, value in inputs.items():
            # An input called `view_1` would take that name from the piece's second view, in that layer alone.
            is_graph_input = isinstance(source, Node) and source.op == "placeholder"
            name = source.name if is_graph_input else f"{source.name}_in"
            while name in names:  # the name of a read is made up, so a node may have it too
                name += "_"
            names.add(name)
            annotation = source.type if isinstance(source, Node) else None
            self.copies[source] = self.graph.create_node("placeholder", name, name=name, type_expr=annotation)
            meta = self.copies[source].meta
            meta.update(source.meta)
            meta.update((key, value) for key in VALUE_KEYS if key in meta)
            meta[UNSPLIT_NAME] = source.name
            meta.pop("unbacked_bindings", None)  # it is the producer that binds them


def write_piece(
    boundaries: Boundaries, piece: Outline, modes: dict[Node, Modes], final_modes: Modes, tuple_return: bool
) -> Graph:
    writer = GraphWriter(boundaries, keeps_names=False)
    writer.add_inputs(piece.inputs)
    switches = ModeWriter(writer.graph)
    for node in piece.nodes:
        if modes and modes.get(node, ()) != switches.modes:
            switches.switch_to(modes.get(node, ()))
        writer.copy(node)
        if node in boundaries.reads_after:
            writer.add_reads_after(node)
    switches.leave_all(final_modes)
    outputs = tuple(writer.copies[source] for source in piece.outputs)
    writer.graph.output(outputs[0] if len(outputs) == 1 and not tuple_return else outputs)
    return writer.graph


def write_stitching(boundaries: Boundaries, output: Node, final_modes: Modes, tuple_return: bool) -> Graph:
    writer = GraphWriter(boundaries, keeps_names=True)
    inputs = [node for node in boundaries.stitching.nodes if node.op == "placeholder"]
    for node in inputs:
        writer.copy(node)
    for node in inputs:
        writer.add_reads_after(node)
    for node in boundaries.stitching.nodes:
        if node.op != "placeholder":
            writer.copy(node)
            writer.add_reads_after(node)
    for piece in boundaries.pieces:
        name = submodule_name(piece)
        call = add_node(
            writer.graph, "call_module", name, tuple(writer.copies[source] for source in piece.inputs), {}, name
        )
        for index, source in enumerate(piece.outputs):
            result = call
            if len(piece.outputs) > 1 or tuple_return:
                result = add_node(writer.graph, "call_function", operator.getitem, (call, index), {}, source.name)
            meta = source.meta
            result.meta.update((key, meta[key]) for key in VALUE_KEYS if key in meta)
            writer.copies[source] = result
    ModeWriter(writer.graph).switch_to(final_modes)
    writer.copy(output)
    writer.graph.set_codegen(output.graph._codegen)  # an exported module takes and returns nested structures
    return writer.graph


def submodule_name(piece: Outline) -> str:
    return f"submod_{piece.number}"
