"""When indexing a tensor may move up to the piece that makes the tensor.

Layers that differ only in an index then have identical pieces, which a compiler's cache needs to compile only once::

    table = project(x)                     piece 0:  table = project(x); row_0 = table[:, 0]; row_1 = table[:, 1]
    x = attention(x) * table[:, 0]   ->    piece 2:  x * row_0
    x = attention(x) * table[:, 1]         piece 4:  x * row_1
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from itertools import groupby

from torch.fx import Node

from fx_partition.nodes import called_name
from fx_partition.splitting_ops import SplittingOps
from fx_partition.writes import is_plain_tensor, memory_in, written_operands


def indexes_tensor(node: Node) -> bool:
    """Is this ``tensor[...]``? Only Dynamo leaves that in a graph, and only its values show what shares memory."""
    if node.target is not operator.getitem or not isinstance(tensor := node.args[0], Node):
        return False
    return is_plain_tensor(tensor.meta.get("example_value")) and is_plain_tensor(node.meta.get("example_value"))


def is_view(indexing: Node) -> bool:
    return memory_in([indexing]) == memory_in(indexing.all_input_nodes[:1])


def written_through_two_inputs(piece: list[Node], views_move: bool) -> set[Hashable]:
    """Return the storages that the piece writes to and also takes as several inputs, such as ``y`` and ``y[:, 3]``."""
    inside: set[Node] = set()
    for node in piece:
        moves = views_move and indexes_tensor(node) and is_view(node) and node.args[0] not in inside
        if not moves:
            inside.add(node)
    inputs = {operand for node in inside for operand in node.all_input_nodes} - inside
    inputs_per_storage = Counter(storage for node in inputs for storage in memory_in([node]))
    written = memory_in([operand for node in inside for operand in written_operands(node)])
    return {storage for storage in written if inputs_per_storage[storage] > 1}


class LaterWrites:
    """What a graph does to the memory that an indexing reads. The graph is searched on first need."""

    def __init__(self, nodes: list[Node], splitting_ops: SplittingOps) -> None:
        self._nodes, self._splitting_ops = nodes, splitting_ops

    def allow_moving(self, indexing: Node, position: int) -> bool:
        """Does ``indexing`` give the same values if it runs right after ``position``?"""
        if position < self._last_change_of_storage:
            return False
        memory = memory_in(indexing.all_input_nodes)
        if is_view(indexing):
            # A view shows whatever is written later, so only what the compiler makes of it can go wrong.
            return memory.isdisjoint(self._safer_with_views_in_place)
        last_changes = self._last_write, self._last_splitting_use
        return all(last.get(storage, -1) <= position for last in last_changes for storage in memory)

    @cached_property
    def _last_write(self) -> dict[Hashable, int]:
        last: dict[Hashable, int] = {}
        for position, node in enumerate(self._nodes):
            last.update(dict.fromkeys(memory_in(written_operands(node)), position))
        return last

    @cached_property
    def _safer_with_views_in_place(self) -> set[Hashable]:
        """The storages that a compiled piece would write through two inputs if, and only if, their views moved.

        AOTAutograd joins such inputs into one, and in inference mode it passes that one with the wrong shape.
        """
        if_moved: set[Hashable] = set()
        if_kept: set[Hashable] = set()
        for is_splitting, nodes in groupby(self._nodes[:-1], self._splitting_ops.__contains__):
            if not is_splitting:
                piece = list(nodes)
                if_moved |= written_through_two_inputs(piece, views_move=True)
                if_kept |= written_through_two_inputs(piece, views_move=False)
        return if_moved - if_kept

    @cached_property
    def _last_splitting_use(self) -> dict[Hashable, int]:
        """A splitting op is not compiled, so nothing holds it to declaring what it writes."""
        last: dict[Hashable, int] = {}
        for position, node in enumerate(self._nodes):
            if node in self._splitting_ops:
                last.update(dict.fromkeys(memory_in(node.all_input_nodes), position))
        return last

    @cached_property
    def _last_change_of_storage(self) -> int:
        """Dynamo records a tensor's last storage, so before a ``set_`` there is no telling what shares memory."""
        return max((position for position, node in enumerate(self._nodes) if called_name(node) == "set_"), default=-1)
