import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    mesh, double = make_mesh(2), compiled(lambda x: x * 2, dynamic=False)
    for rows in (7, 8):
        x = distribute_tensor(torch.ones(rows, 3), mesh, [Shard(0)], src_data_rank=None)
        assert double(x).shape == x.shape, "silently wrong: the global shape"
