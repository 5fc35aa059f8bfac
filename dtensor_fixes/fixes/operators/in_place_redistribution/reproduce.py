import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(6, 4)
    total = distribute_tensor(whole, make_mesh(2), [Shard(0)]).sum(0)
    total.exp_()
    assert_same(total.full_tensor(), whole.sum(0).exp(), "exp_ of a Partial")
