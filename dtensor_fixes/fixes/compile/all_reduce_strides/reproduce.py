"""The all-reduce of a transposed tensor is reshaped in compiled code."""

import torch
from torch.distributed._functional_collectives import all_reduce

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, term = make_mesh(2), torch.randn(4, 3)
    flat = compiled(lambda x: all_reduce(x.t(), "sum", mesh).t().reshape(-1) + 1)(term)
    assert_same(flat, 2 * term.reshape(-1) + 1)
