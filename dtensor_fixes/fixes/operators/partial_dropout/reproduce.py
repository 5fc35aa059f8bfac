import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 8)
    kept, mask = torch.native_dropout(distribute_tensor(whole, make_mesh(2), [Shard(0)]).sum(0), 0.5, True)
    assert_same(kept.full_tensor(), whole.sum(0) * mask.full_tensor() * 2, "dropout of a sum")
