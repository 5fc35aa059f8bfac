"""The overloads that a record's operator names stand for."""

import functools
from collections.abc import Iterable

import torch


def resolve_ops(names: Iterable[str]) -> list[torch._ops.OpOverload]:
    """A name that the installed release lacks stands for nothing."""
    return [op for name in names for op in _overloads_named(name)]


@functools.cache
def _overloads_named(name: str) -> list[torch._ops.OpOverload]:
    namespace, operator, *overload = name.split(".")
    packet = getattr(getattr(torch.ops, namespace), operator, None)
    present = packet.overloads() if packet is not None else []
    ops = [getattr(packet, each) for each in present if overload in ([], [each])]
    # TorchScript adds overloads for numbers and lists, which never reach a tensor's dispatch.
    return [op for op in ops if torch._C._dispatch_has_kernel(op.name())]
