"""The gradient of a gathered tensor comes back through a compiled block."""

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, weight = make_mesh(2), torch.randn(4, 3), torch.randn(3, requires_grad=True)

    def gather(requires_grad: bool) -> tuple[DTensor, torch.Tensor]:
        rows = distribute_tensor(whole.clone(), mesh, [Shard(0)]).requires_grad_(requires_grad)
        return rows, rows.redistribute(placements=[Replicate()], async_op=True).to_local()

    rows, gathered = gather(requires_grad=True)
    (gathered + compiled(lambda hidden: hidden * weight)(gathered)).sum().backward()
    assert_same(rows.grad.full_tensor(), 1 + weight.detach().expand(4, 3), "gradient")

    # The graph for a frozen input must not be reused for one that is trained.
    block = compiled(lambda hidden: hidden.sin() * weight, dynamic=True)
    for requires_grad in (False, True):
        rows, gathered = gather(requires_grad)
        block(gathered).sum().backward()
    assert_same(rows.grad.full_tensor(), whole.cos() * weight.detach(), "gradient after a frozen input")
