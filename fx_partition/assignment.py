"""Which piece each node goes to.

Pieces are numbered as in vLLM: splitting pieces are odd, the others even, and a number may go unused.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import Node

from fx_partition.indexing import LaterWrites, indexes_tensor
from fx_partition.modes import MODE_SWITCHES, Modes, without_autocast
from fx_partition.nodes import SCALAR_TYPES, called_name, is_input_check, recorded_value
from fx_partition.sizes import Sizes
from fx_partition.sources import anchor_of, parts_of
from fx_partition.splitting_ops import SplittingOps

STITCHING = -1  # stands for the stitching graph, which holds the inputs and so comes before every piece
ALLOCATIONS = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
SIZE_CHECKS = frozenset(
    {"_assert_scalar", "_check", "_check_is_size", "sym_constrain_range", "sym_constrain_range_for_size"}
)


def assign_pieces(
    sizes: Sizes, modes: dict[Node, Modes], splitting_ops: SplittingOps, merge_consecutive: bool
) -> dict[Node, int]:
    """Return the piece of each node, in graph order. Size reads and mode switches belong to none."""
    piece_of: dict[Node, int] = {}
    members: dict[int, list[Node]] = {}
    ends: dict[int, int] = {}  # the position of each piece's last node, not counting those that were moved there
    later_writes = LaterWrites(sizes.reshapes.nodes, splitting_ops)
    current = 0

    def can_join_producer(indexing: Node) -> bool:
        tensor = indexing.all_input_nodes[0]
        producer = piece_of[tensor]
        if producer == STITCHING or (producer == current and not is_splitting(producer)):
            return False
        # vLLM writes the code of a splitting piece itself, and the only index that it can write is an integer.
        if is_splitting(producer) and not isinstance(indexing.args[1], int):
            return False
        # A size that depends on data stays with the assertions on it.
        if indexing.meta.get("unbacked_bindings"):
            return False
        # A piece can leave an autocast region and go on as before, but cannot take back a change of grad mode.
        if without_autocast(modes.get(indexing, ())) != without_autocast(modes.get(tensor, ())):
            return False
        has_operands = max(pieces_needed([indexing], sizes, piece_of)) <= producer
        return has_operands and later_writes.allow_moving(indexing, ends[producer])

    for position, node in enumerate(sizes.reshapes.nodes):
        name = called_name(node)
        if node in sizes.answers or name in MODE_SWITCHES or node.op == "output":
            continue
        if node.op in ("placeholder", "get_attr") or is_input_check(node):
            piece = STITCHING
        elif name == "getitem" and takes_element(node) and node.args[0] in piece_of:
            piece = piece_of[node.all_input_nodes[0]]
        elif node in splitting_ops:
            if not is_splitting(current):
                current += 1
            elif not merge_consecutive:
                current += 2  # skip the empty compiled piece between two splitting ops
            piece, ends[current] = current, position
        elif name == "getitem" and indexes_tensor(node) and can_join_producer(node):
            piece = piece_of[node.all_input_nodes[0]]
        else:
            if is_splitting(current):
                current += 1
            piece, ends[current] = current, position
        piece_of[node] = piece
        members.setdefault(piece, []).append(node)
    members.pop(STITCHING, None)
    dissolve_kernelless_pieces(sizes, piece_of, members)
    return piece_of


def is_splitting(piece: int) -> bool:
    return piece % 2 == 1


def pieces_needed(nodes: list[Node], sizes: Sizes, piece_of: dict[Node, int]) -> set[int]:
    """Return the pieces that must have run before the nodes can."""
    needed = set()
    for node in nodes:
        for operand in node.all_input_nodes:
            for part in parts_of(sizes.answers.get(operand, operand)):
                # empty_like(x) depends on whatever reshaped x last, and not only on what made it.
                origin = sizes.reshapes.last_set(part, node)[0] if part is operand else anchor_of(part)
                needed.add(piece_of[origin])
    return needed


def takes_element(node: Node) -> bool:
    """Is this a ``getitem`` on a tuple or list? On a tensor it reads memory, which a later op may yet fill."""
    if node.target is not operator.getitem or not isinstance(node.args[0], Node):
        return False
    return isinstance(node.args[1], int) and isinstance(recorded_value(node.args[0]), (tuple, list))


def is_arithmetic(node: Node) -> bool:
    """Does the node compute a number or a size from other such, without touching a tensor?"""
    kinds = (*SCALAR_TYPES, torch.Size)
    name = called_name(node)
    if name is None or "::" in name or not node.all_input_nodes:
        return False
    return all(isinstance(recorded_value(each), kinds) for each in (node, *node.all_input_nodes))


def launches_no_kernel(node: Node) -> bool:
    name = called_name(node)
    return name in ALLOCATIONS or name in SIZE_CHECKS or is_arithmetic(node)


def dissolve_kernelless_pieces(sizes: Sizes, piece_of: dict[Node, int], members: dict[int, list[Node]]) -> None:
    """Merge each piece that would be an empty CUDA graph into a neighbouring compiled piece, where that is safe."""
    previous = None
    for piece in [piece for piece in members if not is_splitting(piece)]:
        nodes = members[piece]
        destination = piece
        if all(map(launches_no_kernel, nodes)):
            needed = pieces_needed(nodes, sizes, piece_of) - {piece}
            if previous is not None and max(needed, default=STITCHING) <= previous:
                destination = previous
            elif all(map(is_arithmetic, nodes)) and piece + 2 in members:
                destination = piece if piece in pieces_needed(members[piece + 1], sizes, piece_of) else piece + 2
        if destination == piece:
            previous = piece
        else:
            piece_of.update(dict.fromkeys(nodes, destination))
            members[destination] += nodes
