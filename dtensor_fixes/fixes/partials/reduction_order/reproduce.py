import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(6, 4)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    assert_same(rows.sum(0).amax().full_tensor(), whole.sum(0).amax(), "maximum of sums")
    assert_same(rows.norm(dim=0).sum().full_tensor(), whole.norm(dim=0).sum(), "sum of norms")
