"""A compiled block doubles a gathered DTensor in place."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    gathered = distribute_tensor(whole, make_mesh(2), [Shard(0)]).redistribute(placements=[Replicate()], async_op=True)
    assert_same(compiled(lambda hidden: hidden.mul_(2).sin())(gathered).full_tensor(), (2 * whole).sin())
    assert_same(gathered.full_tensor(), 2 * whole, "input")
