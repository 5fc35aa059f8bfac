import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 6)
    scores = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    for k in (2, 3):
        assert_same(
            scores.topk(k).values.mean(0).full_tensor(), whole.topk(k).values.mean(0), f"the mean of the top {k}"
        )
        assert scores.topk(k).values.shape == (4, k), f"silently wrong: the shape of the top {k}"
