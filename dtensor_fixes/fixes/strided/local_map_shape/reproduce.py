import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.experimental import local_map

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole = make_mesh(2), torch.randn(7, 3)
    halve = local_map(lambda local: local / 2, [Shard(0)], ([Shard(0)],), device_mesh=mesh)
    halved = halve(distribute_tensor(whole, mesh, [Shard(0)]))
    assert halved.shape == whole.shape, "silently wrong: the global shape"
    assert_same(halved.full_tensor(), whole / 2)
