import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, index = make_mesh(2), torch.randn(6, 3), torch.tensor([[0, 1], [2, 0], [1, 1], [0, 2]])
    got = distribute_tensor(whole, mesh, [Shard(0)]).gather(1, distribute_tensor(index, mesh, [Shard(0)]))
    assert_same(got, whole.gather(1, index))
