"""Backward runs through a compiled block that returns a view of a gathered DTensor's local tensor."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    gathered = rows.redistribute(placements=[Replicate()], async_op=True)
    transposed, sine = compiled(lambda hidden: (hidden.to_local().t(), hidden.to_local().sin()))(gathered)
    (transposed.square().sum() + sine.sum()).backward()
    assert_same(rows.grad.full_tensor(), 2 * whole + whole.cos(), "gradient")
