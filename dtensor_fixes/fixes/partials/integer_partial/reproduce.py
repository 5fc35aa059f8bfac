import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    counts, start = torch.arange(8).view(4, 2), torch.tensor([2**24 + 1, 5])
    total = distribute_tensor(counts, mesh, [Shard(0)]).sum(0) + distribute_tensor(start, mesh, [Replicate()])
    assert_same(total.full_tensor(), counts.sum(0) + start, "integer sum")
