"""Backward runs through one of a compiled function's two DTensor outputs."""

import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    local = torch.randn(2, 3)
    x = DTensor.from_local(local, make_mesh(2), [Shard(0)]).requires_grad_()
    used, _ = compiled(lambda t: (t.sin(), t * t))(x)
    used.backward(torch.ones_like(used))
    assert_same(x.grad.to_local(), local.cos(), "gradient")
