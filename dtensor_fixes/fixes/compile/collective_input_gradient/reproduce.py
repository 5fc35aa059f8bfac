"""The gradient of a gathered tensor comes back through a compiled block."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole, weight = torch.randn(4, 3), torch.randn(3, requires_grad=True)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    gathered = rows.redistribute(placements=[Replicate()], async_op=True).to_local()
    (gathered + compiled(lambda hidden: hidden * weight)(gathered)).sum().backward()
    assert_same(rows.grad, 1 + weight.detach().expand(4, 3), "gradient")
