import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    weight = distribute_tensor(torch.randn(4, 4), make_mesh(2), [Shard(0)])
    torch.nn.init.eye_(weight)
    assert_same(weight.to_local(), torch.eye(4).chunk(2)[weight.device_mesh.get_rank()], "this rank's rows")
