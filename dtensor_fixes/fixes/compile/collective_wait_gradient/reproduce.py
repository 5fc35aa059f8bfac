"""A gradient flows back through wait()."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    gathered = rows.redistribute(placements=[Replicate()], async_op=True).to_local()
    (gathered.wait().sin() + gathered).sum().backward()
    assert_same(rows.grad, whole.cos() + 1, "gradient")
