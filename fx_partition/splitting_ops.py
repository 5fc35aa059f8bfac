"""Which nodes the splitting ops stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node, map_arg

from fx_partition.nodes import recorded_value

OP_NAME = re.compile(r"(?:torch\.ops\.)?([A-Za-z_]\w*)(?:::|\.)([A-Za-z_]\w*)(?:\.([A-Za-z_]\w*))?")


class SplittingOps:
    """A set of ops. They need not be registered: vLLM lists every attention op, whichever of them are loaded."""

    def __init__(self, ops: Iterable[str | Callable[..., Any]]) -> None:
        if isinstance(ops, (str, torch._ops.OpOverloadPacket)) or not isinstance(ops, Iterable):
            raise TypeError(f"splitting_ops must be a list of ops, got {ops!r}; for one op, pass [{ops!r}]")
        self.functions: set[Callable[..., Any]] = set()
        self.overloads: dict[str, set[str | None]] = {}  # by "namespace::op"; None stands for all of them
        for op in ops:
            if isinstance(op, (str, torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
                name, overload = parse_op_name(str(op))
                self.overloads.setdefault(name, set()).add(overload)
            elif isinstance(op, torch.library.CustomOpDef):
                self.overloads.setdefault(op._qualname, set()).add(None)
            elif callable(op):
                self.functions.add(op)
            else:
                raise TypeError(f"a splitting op must be a name, an op or a function, got {op!r}")

    def __contains__(self, node: Node) -> bool:
        target = node.target
        if isinstance(target, torch._ops.OpOverload):
            wanted = self.overloads.get(target.overloadpacket._qualified_op_name, ())
            return None in wanted or target._overloadname in wanted
        if isinstance(target, torch._ops.OpOverloadPacket):
            wanted = self.overloads.get(target._qualified_op_name, ())
            return bool(wanted) and (None in wanted or overload_called(node, target) in wanted)
        return target in self.functions


def parse_op_name(text: str) -> tuple[str, str | None]:
    match = OP_NAME.fullmatch(text)
    if match is None or (match[1] == "torch" and "::" not in text):
        raise ValueError(
            f"malformed splitting op name {text!r}: expected 'namespace::op' or 'namespace.op', "
            "optionally followed by '.overload', as in 'aten::add.Tensor'"
        )
    return f"{match[1]}::{match[2]}", match[3]


def overload_called(node: Node, packet: Any) -> str:
    """Return the overload that a call reaches when it names none, as calls in Dynamo's graphs need not."""
    overloads = packet.overloads()
    if len(overloads) == 1:
        return overloads[0]
    if any(recorded_value(operand) is None for operand in node.all_input_nodes):
        raise ValueError(
            f"cannot tell which overload of {packet} '{node.name}' calls, as its inputs have no recorded values. "
            "Name the splitting op without an overload."
        )
    # Any integer selects the same overload, and converting a SymInt would add a guard.
    values = {operand: recorded_value(operand) for operand in node.all_input_nodes}
    args, kwargs = map_arg((node.args, node.kwargs), lambda n: 1 if isinstance(values[n], torch.SymInt) else values[n])
    return torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
