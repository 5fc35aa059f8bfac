"""The edits for overrides of meta kernels and decompositions. They read torch's tables, so the fixes must be off."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import torch
from torch._decomp import decomposition_table

from dtensor_fixes.export.definitions import Definition
from dtensor_fixes.export.edits import Hunk, wrapping
from dtensor_fixes.export.registering import helper, registering, source_of_function, spelt
from dtensor_fixes.export.upstream import upstream
from dtensor_fixes.patching.kernels import kernel_key
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.record import KERNELS, Entry


def kernel_edits(patch: Entry, code: Definition) -> Iterator[Hunk]:
    """The override decorates a kernel that is written in Python. For one in C++, it is registered."""
    by_target = collections.defaultdict(list)
    for op in resolve_ops(patch.ops):
        if patch.table is KERNELS:
            by_target[source_of_function(op.py_kernels.get(torch._ops.resolve_key(op, kernel_key(op))))].append(op)
        elif op in decomposition_table:
            by_target[source_of_function(decomposition_table[op])].append(op)
    for target, ops in by_target.items():
        if target is None:
            register = f"{helper('register_unbacked_kernel')}({', '.join(map(spelt, ops))})"
            yield registering(upstream("torch._meta_registrations"), code, [register], f"unbacked_{code.binds}")
        else:
            yield wrapping(target, code)
