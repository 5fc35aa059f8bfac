"""Autocast, inference-mode and grad-mode regions, which each piece enters and leaves by itself."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from fx_partition.nodes import called_name

SET_GRAD = "_set_grad_enabled"
ENTER_INFERENCE = "_enter_inference_mode"
REGION_EXITS = {
    "_enter_autocast": torch.amp.autocast_mode._exit_autocast,
    ENTER_INFERENCE: torch.autograd.grad_mode._exit_inference_mode,
}
MODE_SWITCHES = frozenset({SET_GRAD, *REGION_EXITS, "_exit_autocast", "_exit_inference_mode"})

Modes = tuple[Node, ...]  # the switches in effect at some point of a graph, oldest first


def is_mode_switch(node: Node) -> bool:
    return called_name(node) in MODE_SWITCHES


def modes_by_node(nodes: Iterable[Node]) -> dict[Node, Modes]:
    """Return the modes that each node runs under. Nodes that run under none are left out."""
    by_node: dict[Node, Modes] = {}
    modes: Modes = ()
    for node in nodes:
        if is_mode_switch(node):
            modes = after_switch(modes, node)
        elif modes:
            by_node[node] = modes
    return by_node


def after_switch(modes: Modes, switch: Node) -> Modes:
    name = called_name(switch)
    if name == SET_GRAD or name in REGION_EXITS:
        if switch.all_input_nodes or not all(is_mode_switch(user) for user in switch.users):
            raise ValueError(f"cannot split this graph: the mode switch '{switch.name}' exchanges values with it")
        # Leaving inference mode restores the grad mode, so a setting from outside it is only hidden, not overridden.
        inner = max((i for i, mode in enumerate(modes) if called_name(mode) == ENTER_INFERENCE), default=0)
        return (*(without_grad_switches(modes, inner) if name == SET_GRAD else modes), switch)
    if switch.args[0] not in modes:
        raise ValueError(f"cannot split this graph: '{switch.name}' leaves a region that the graph has not entered")
    index = modes.index(switch.args[0])
    if called_name(modes[index]) == ENTER_INFERENCE:
        modes = without_grad_switches(modes, index)
    return modes[:index] + modes[index + 1 :]


def without_autocast(modes: Modes) -> Modes:
    return tuple(mode for mode in modes if called_name(mode) != "_enter_autocast")


def without_grad_switches(modes: Modes, start: int) -> Modes:
    return modes[:start] + tuple(mode for mode in modes[start:] if called_name(mode) != SET_GRAD)


def lasting_grad_switch(modes: Modes) -> Node | None:
    """Return the grad-mode switch that stays in effect when all regions have been left."""
    first = next((mode for mode in modes if called_name(mode) in (SET_GRAD, ENTER_INFERENCE)), None)
    return first if first is not None and called_name(first) == SET_GRAD else None


class ModeWriter:
    """Writes into a new graph the switches that take it from one set of modes to the next."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.modes: Modes = ()
        self.copies: dict[Node, Node] = {}

    def switch_to(self, modes: Modes) -> None:
        shared = 0
        while shared < min(len(modes), len(self.modes)) and modes[shared] is self.modes[shared]:
            shared += 1
        for mode in reversed(self.modes[shared:]):
            if leave := REGION_EXITS.get(called_name(mode) or ""):
                self.graph.call_function(leave, (self.copies[mode],))
        for mode in modes[shared:]:
            self.copies[mode] = self._repeat(mode)
        self.modes = modes

    def leave_all(self, final: Modes) -> None:
        """Leave every region, and set the grad mode that the whole graph ends in.

        That is the mode that the graph was called in, unless it changes the mode for good. A compiled piece replays
        only its net change of grad mode, so no piece may rely on what the one before it left behind.
        """
        current, last = lasting_grad_switch(self.modes), lasting_grad_switch(final)
        self.switch_to(())
        if current is not None and last is not None and current is not last:
            self._repeat(last)

    def _repeat(self, switch: Node) -> Node:
        """Unlike ``node_copy``, this leaves the name to the new graph."""
        copy = self.graph.create_node(switch.op, switch.target, switch.args, switch.kwargs)
        copy.meta.update(switch.meta)
        return copy
