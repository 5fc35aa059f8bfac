import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.arange(8.0).view(4, 2)
    reversed_mesh = DeviceMesh(make_mesh(2).device_type, [1, 0])
    rows = distribute_tensor(whole, reversed_mesh, [Shard(0)], src_data_rank=None)
    assert_same(rows.full_tensor(), whole, "rows")
