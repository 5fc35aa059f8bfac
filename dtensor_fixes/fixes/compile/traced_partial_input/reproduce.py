"""The norm of a sharded weight is computed in eager mode, and a compiled function doubles it."""

import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(6, 4)
    weight = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    assert_same(compiled(lambda norm: norm.full_tensor() * 2)(weight.norm()), whole.norm() * 2)
