"""A readable account of a split."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest

import torch
from torch.fx import Node

from fx_partition.nodes import SYMBOLIC_TYPES, UNSPLIT_NAME, recorded_value
from fx_partition.split import Piece


def describe(pieces: Iterable[Piece], *, print_output: bool = True) -> str:
    """Print a table of the pieces and of what enters and leaves each, and return it."""
    rows = [("piece", "kind", "calls", "inputs", "outputs")]
    for piece in pieces:
        graph = piece.graph.graph
        calls = sum(node.op.startswith("call_") for node in graph.nodes)
        inputs = map(describe_value, graph.find_nodes(op="placeholder"))
        outputs = map(describe_value, graph.output_node().all_input_nodes)
        kind = "splitting" if piece.is_splitting_graph else "compiled"
        rows += zip_longest([piece.submod_name], [kind], [str(calls)], inputs, outputs, fillvalue="")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if print_output:
        print(table)
    return table


def describe_value(node: Node) -> str:
    name, value = node.meta.get(UNSPLIT_NAME, node.name), recorded_value(node)
    if isinstance(value, torch.Tensor):
        return f"{name}: {str(value.dtype).removeprefix('torch.')}[{', '.join(map(str, value.shape))}]"
    if isinstance(value, SYMBOLIC_TYPES):
        return f"{name}: {type(value).__name__}({value})"
    return name if value is None else f"{name}: {type(value).__name__}"
