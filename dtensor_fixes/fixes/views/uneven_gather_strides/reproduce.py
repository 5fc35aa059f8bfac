"""A sequence of five tokens is gathered from two ranks, and flattened as a linear layer would."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole = make_mesh(2), torch.randn(3, 5, 4)
    gathered = distribute_tensor(whole, mesh, [Shard(1)]).redistribute(mesh, [Replicate()])
    assert_same(gathered.flatten(0, 1).to_local(), whole.flatten(0, 1))
