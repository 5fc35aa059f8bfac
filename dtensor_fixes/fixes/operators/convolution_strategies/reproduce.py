import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, image, weight, bias = make_mesh(2), torch.randn(2, 3, 5, 5), torch.randn(4, 3, 1, 1), torch.randn(4)
    parameters = (distribute_tensor(each, mesh, [Shard(0)]) for each in (weight, bias))
    got = F.conv2d(distribute_tensor(image, mesh), *parameters)
    assert_same(got.full_tensor(), F.conv2d(image, weight, bias), "a convolution with sharded output channels")
