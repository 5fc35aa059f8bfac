import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.10":
        raise NotApplicable("logsumexp has no strategy before torch 2.10")
    mesh, whole = make_mesh(2), torch.randn(3, 4, 2)
    x = distribute_tensor(whole, mesh, [Shard(1)])
    for dims, keepdim, sharded_dim in [(0, True, 1), (0, False, 0), ((0, -1), True, 1), (2, True, 1)]:
        got = x.logsumexp(dims, keepdim=keepdim)
        assert got.placements == (Shard(sharded_dim),), "silently wrong: the sharded dimension"
        assert_same(got.full_tensor(), whole.logsumexp(dims, keepdim=keepdim))
    assert_same(x.logsumexp(1, keepdim=True).full_tensor(), whole.logsumexp(1, keepdim=True), "along the shards")
