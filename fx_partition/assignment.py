"""Which piece each node goes to.

Pieces are numbered as in vLLM: splitting pieces are odd, the others even, and a number may go unused.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import Node

from fx_partition.modes import MODE_SWITCHES
from fx_partition.nodes import SCALAR_TYPES, called_name, is_input_check, recorded_value
from fx_partition.sizes import Sizes
from fx_partition.sources import anchor_of, parts_of
from fx_partition.splitting_ops import SplittingOps

STITCHING = -1  # stands for the stitching graph, which holds the inputs and so comes before every piece
ALLOCATIONS = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
SIZE_CHECKS = frozenset(
    {"_assert_scalar", "_check", "_check_is_size", "sym_constrain_range", "sym_constrain_range_for_size"}
)


def assign_pieces(sizes: Sizes, splitting_ops: SplittingOps, merge_consecutive: bool) -> dict[Node, int]:
    """Return the piece of each node, in graph order. Size reads and mode switches belong to none."""
    piece_of: dict[Node, int] = {}
    members: dict[int, list[Node]] = {}
    current = 0
    for node in sizes.reshapes.nodes:
        name = called_name(node)
        if node in sizes.answers or name in MODE_SWITCHES or node.op == "output":
            continue
        if node.op in ("placeholder", "get_attr") or is_input_check(node):
            piece = STITCHING
        elif name == "getitem" and takes_element(node) and node.args[0] in piece_of:
            piece = piece_of[node.all_input_nodes[0]]
        elif node in splitting_ops:
            piece = current = current + 2 if current % 2 and not merge_consecutive else current | 1
        else:
            piece = current = current + current % 2
        piece_of[node] = piece
        members.setdefault(piece, []).append(node)
    members.pop(STITCHING, None)
    dissolve_kernelless_pieces(sizes, piece_of, members)
    return piece_of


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

    def pieces_needed(nodes: list[Node]) -> set[int]:
        needed = set()
        for node in nodes:
            for operand in node.all_input_nodes:
                for part in parts_of(sizes.answers.get(operand, operand)):
                    # empty_like(x) depends on whatever reshaped x last, and not only on what made it.
                    origin = sizes.reshapes.last_set(part, node)[0] if part is operand else anchor_of(part)
                    needed.add(piece_of[origin])
        return needed

    previous = None
    for piece in [piece for piece in members if piece % 2 == 0]:
        nodes = members[piece]
        destination = piece
        if all(map(launches_no_kernel, nodes)):
            if previous is not None and max(pieces_needed(nodes) - {piece}, default=STITCHING) <= previous:
                destination = previous
            elif all(map(is_arithmetic, nodes)) and piece + 2 in members:
                destination = piece if piece in pieces_needed(members[piece + 1]) else piece + 2
        if destination == piece:
            previous = piece
        else:
            piece_of.update(dict.fromkeys(nodes, destination))
            members[destination] += nodes
