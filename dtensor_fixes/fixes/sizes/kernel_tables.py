"""Where torch keeps the meta kernels and decompositions that are written in Python."""

from typing import Any

import torch
from torch._decomp import global_decomposition_table


def kernel_tables(op: torch._ops.OpOverload) -> list[dict[Any, Any]]:
    return [op.py_kernels, *global_decomposition_table.values()]


def copy_kernel_tables() -> list[dict[Any, Any]]:
    return kernel_tables(torch.ops.aten.copy_.default)


def split_kernel_tables() -> list[dict[Any, Any]]:
    return kernel_tables(torch.ops.aten.split.Tensor)
