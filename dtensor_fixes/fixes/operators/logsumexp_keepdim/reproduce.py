import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.10":
        raise NotApplicable("logsumexp has no strategy before torch 2.10")
    whole = torch.randn(3, 4)
    got = distribute_tensor(whole, make_mesh(2), [Shard(1)]).logsumexp(0, keepdim=True)
    assert got.placements == (Shard(1),), "silently wrong: the sharded dimension"
    assert_same(got.full_tensor(), whole.logsumexp(0, keepdim=True))
