import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.functional import pad

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    whole = torch.randn(4, 5)
    rows = distribute_tensor(whole, make_mesh(2, 2), [Replicate(), Shard(0)])
    assert_same(pad(rows.amax(0), (1, 1)).full_tensor(), pad(whole.amax(0), (1, 1)), "padded maximum")
