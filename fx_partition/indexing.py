"""When indexing a tensor may move up to the piece that makes the tensor.

Layers that differ only in an index then have identical pieces, which a compiler's cache needs to compile only once::

    table = project(x)                     piece 0:  table = project(x); row_0 = table[:, 0]; row_1 = table[:, 1]
    x = attention(x) * table[:, 0]   ->    piece 2:  x * row_0
    x = attention(x) * table[:, 1]         piece 4:  x * row_1
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable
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


def possible_inputs(piece: Collection[Node]) -> defaultdict[Hashable, set[Node]]:
    """Return, by storage, the values that a piece may take from outside, whichever of its indexings move.

    An indexing counts once: if it moves its result comes in, and if it stays its tensor does.
    """
    inputs: defaultdict[Hashable, set[Node]] = defaultdict(set)
    for node in piece:
        operands = node.all_input_nodes
        if indexes_tensor(node):
            for storage in memory_in(operands[:1]):
                inputs[storage].add(node)
            operands = operands[1:]
        for operand in operands:
            if operand not in piece:
                for storage in memory_in([operand]):
                    inputs[storage].add(operand)
    return inputs


class LaterWrites:
    """The last position in a graph at which each storage may be written. The graph is searched on first need."""

    def __init__(self, nodes: list[Node], splitting_ops: SplittingOps) -> None:
        self._nodes, self._splitting_ops = nodes, splitting_ops

    def allow_moving(self, indexing: Node, position: int) -> bool:
        """Does ``indexing`` give the same values if it runs right after ``position``?"""
        if position < self._last_change_of_storage:
            return False
        memory = memory_in(indexing.all_input_nodes)
        if is_view(indexing):
            # A view shows whatever is written later, so only what the compiler makes of it can go wrong.
            obstacles = [self._last_write_among_aliases]
        else:
            obstacles = [self._last_write, self._last_splitting_use]
        return all(last.get(storage, -1) <= position for last in obstacles for storage in memory)

    @cached_property
    def _last_write(self) -> dict[Hashable, int]:
        last: dict[Hashable, int] = {}
        for position, node in enumerate(self._nodes):
            last.update(dict.fromkeys(memory_in(written_operands(node)), position))
        return last

    @cached_property
    def _last_write_among_aliases(self) -> dict[Hashable, int]:
        """Writes by a compiled piece that could come to take the storage as two inputs, such as ``y`` and ``y[:, 3]``.

        AOTAutograd gives such a piece another signature, which vLLM then calls with the wrong arguments.
        """
        last: dict[Hashable, int] = {}
        for is_splitting, run in groupby(enumerate(self._nodes), lambda pair: pair[1] in self._splitting_ops):
            if is_splitting:
                continue
            positions = {node: position for position, node in run if node.op != "output"}
            aliases = possible_inputs(positions.keys())
            for node, position in positions.items():
                for storage in memory_in(written_operands(node)):
                    if len(aliases[storage]) > 1:
                        last[storage] = position
        return last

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
