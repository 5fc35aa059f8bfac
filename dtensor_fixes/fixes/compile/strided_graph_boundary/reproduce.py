"""A compiled function takes and returns a flattened sequence-parallel activation, and so does its backward."""

import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import NotApplicable, compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    if torch.__version__ < "2.12":
        raise NotApplicable("a flatten cannot keep an inner dimension sharded")
    local = torch.randn(3, 4, 5, requires_grad=True)
    x = DTensor.from_local(local, make_mesh(2), [Shard(1)])
    flat = compiled(lambda t: t * 2)(x.view(24, 5)).to_local()
    torch.testing.assert_close(flat, local.view(12, 5) * 2)
    flat.backward(torch.ones(12, 5))
    assert local.grad is not None
    torch.testing.assert_close(local.grad, torch.full((3, 4, 5), 2.0))
