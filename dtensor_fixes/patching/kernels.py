"""Where torch finds an op's kernel while it compiles, and the entries that put another in its place."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table

from dtensor_fixes.patching.ops import resolve_ops

KernelDecorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Entries = Iterator[tuple[dict[Any, Any], Any, Any]]


def kernel_key(op: torch._ops.OpOverload) -> torch.DispatchKey:
    composite = torch.DispatchKey.CompositeImplicitAutograd
    return composite if op.has_kernel_for_dispatch_key(composite) else torch.DispatchKey.Meta


def kernel_entries(decorate: KernelDecorator, names: tuple[str, ...]) -> Entries:
    for op in resolve_ops(names):
        key = kernel_key(op)
        # What the Python dispatcher runs for that key: a kernel written in Python, or else the one in C++.
        resolved = torch._ops.resolve_key(op, key)
        yield op.py_kernels, key, decorate(op.py_kernels.get(resolved) or functools.partial(op._op_dk, resolved))


def decomposition_entries(decorate: KernelDecorator, names: tuple[str, ...]) -> Entries:
    # If Inductor is imported later, it copies our entries.
    inductors = getattr(sys.modules.get("torch._inductor.decomposition"), "decompositions", {})
    for op in filter(decomposition_table.__contains__, resolve_ops(names)):
        stock = decomposition_table[op]
        decomposition = decorate(stock)
        for table, key in ((decomposition_table, op), (inductors, op), (op.py_kernels, torch.DispatchKey.Meta)):
            if table.get(key) is stock:
                yield table, key, decomposition
