import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.zeros(2, 4)
    whole[0, 3] = whole[1, 0] = 1
    assert_same(distribute_tensor(whole, make_mesh(2), [Shard(1)]).argmax().full_tensor(), whole.argmax())
