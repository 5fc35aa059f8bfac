"""A batch of one is gathered along its last dimension."""

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_gather_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(1, 3, 4)
    columns = whole.chunk(2, dim=-1)[dist.get_rank()].contiguous()
    assert_same(all_gather_tensor(columns, -1, make_mesh(2)) + 0, whole)
