"""Cut a graph at chosen ops into pieces that can each be compiled alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule

from fx_partition.assignment import assign_pieces, is_splitting
from fx_partition.boundaries import Boundaries
from fx_partition.modes import modes_by_node
from fx_partition.sizes import Sizes
from fx_partition.splitting_ops import SplittingOps
from fx_partition.writer import submodule_name, write_piece, write_stitching


@dataclass
class Piece:
    """One part of a split graph. The fields are those of vLLM's ``SplitItem``."""

    submod_name: str
    graph_id: int
    is_splitting_graph: bool
    graph: GraphModule


def split_graph(
    graph_module: GraphModule,
    splitting_ops: Iterable[str | Callable[..., Any]],
    *,
    tuple_return: bool = False,
    merge_consecutive: bool = True,
    lazy: bool = True,
) -> tuple[GraphModule, list[Piece]]:
    """Cut a graph before and after each splitting op. The graph that is passed in is left as it is.

    Only tensors and scalars pass between the pieces. A size is read where its tensor is made::

        x = torch.cat([i, i])          x, rows = self.submod_0(s0, i)
        y = attention(x)        ->     y = self.submod_1(s0, x)
        return y.view(x.shape)         return self.submod_2(s0, y, rows)

    Args:
        graph_module: a graph captured by Dynamo, ``make_fx`` or ``torch.export``.
        splitting_ops: ops, as ``"ns::op"``, ``"ns.op"``, either with ``".overload"``, or as objects. A name stands for
            calls through ``torch.ops``; to cut at a function such as ``F.scaled_dot_product_attention``, pass it.
        tuple_return: make a piece return a tuple even if it has one output, as Inductor expects.
        merge_consecutive: let splitting ops that follow one another share a piece.
        lazy: generate each module's Python code when it is first needed.

    Returns:
        A module that computes what ``graph_module`` does by calling the pieces, and the pieces in the order in
        which it calls them.

    Raises:
        ValueError: if an op name is malformed, or if a value that cannot cross a cut would have to.
    """
    if not isinstance(graph_module, GraphModule):
        raise TypeError(
            f"split_graph takes a torch.fx.GraphModule, got {type(graph_module).__name__}; "
            "for an ExportedProgram, pass its module()"
        )
    ops = SplittingOps(splitting_ops)
    sizes = Sizes(graph_module)
    nodes = sizes.reshapes.nodes
    if not nodes or nodes[-1].op != "output":
        raise ValueError("cannot split this graph: it does not end in an output node")
    modes = modes_by_node(nodes)
    final_modes = modes.get(nodes[-1], ())
    # Tensor attributes are passed to the pieces. Others, such as the branches of a cond, cannot be arguments.
    attributes = graph_module.graph.find_nodes(op="get_attr")
    local = {node for node in attributes if not isinstance(attrgetter(node.target)(graph_module), torch.Tensor)}
    boundaries = Boundaries(sizes, assign_pieces(sizes, modes, ops, merge_consecutive), local)

    module_type = _LazyGraphModule if lazy else GraphModule
    pieces = []
    for outline in boundaries.pieces:
        module = module_type(graph_module, write_piece(boundaries, outline, modes, final_modes, tuple_return))
        pieces.append(Piece(submodule_name(outline), outline.number, is_splitting(outline.number), module))

    graph = write_stitching(boundaries, nodes[-1], final_modes, tuple_return)
    members: dict[str, Any] = {piece.submod_name: piece.graph for piece in pieces}
    for node in graph.find_nodes(op="get_attr"):
        value = attrgetter(node.target)(graph_module)
        node.target = _apart_from_pieces(node.target, graph_module)
        members[node.target] = value
    for node in graph.find_nodes(op="call_module"):
        if node.target not in members:
            members[node.target] = attrgetter(node.target)(graph_module)
    return module_type(members, graph), pieces


def _apart_from_pieces(target: str, graph_module: GraphModule) -> str:
    """Callers find the pieces by their names, so an attribute with such a name is the one to give way."""
    name, dot, rest = target.partition(".")
    if not re.fullmatch(r"submod_\d+", name):
        return target
    name = f"own_{name}"
    while hasattr(graph_module, name):
        name += "_"
    return f"{name}{dot}{rest}"
