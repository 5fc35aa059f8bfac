import torch
from torch.distributed.tensor import Partial, ones

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    assert_same(ones(3, device_mesh=make_mesh(2), placements=[Partial()]).full_tensor(), torch.ones(3), "ones")
