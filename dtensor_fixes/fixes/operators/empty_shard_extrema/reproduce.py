import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=3)
def reproduce() -> None:
    whole = torch.randn(4, 2)
    assert_same(
        distribute_tensor(whole, make_mesh(3), [Shard(0)]).amax(0).full_tensor(),
        whole.amax(0),
        "four rows on three ranks",
    )
