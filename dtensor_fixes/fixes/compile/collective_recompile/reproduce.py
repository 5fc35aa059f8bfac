"""One graph serves a gathered tensor and a plain one."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2, own_processes="Dynamo's cache is shared by all threads")
def reproduce() -> None:
    whole, block = torch.randn(4, 3, requires_grad=True), compiled(lambda hidden: hidden.sin())
    rows = distribute_tensor(whole.detach(), make_mesh(2), [Shard(0)]).requires_grad_()
    assert_same(block(rows.redistribute(placements=[Replicate()], async_op=True).to_local()), whole.sin())
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same(block(whole * 1), whole.sin())
