import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.tensor([[0.0, 3.0], [1.0, 0.0]])
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    assert_same((rows.sum() + 1).full_tensor(), whole.sum() + 1, "a sum plus a number")
    assert_same(rows.sum(0).clone().copy_(rows.amax(0)).full_tensor(), whole.amax(0), "a maximum copied into a sum")
    if torch.__version__ >= "2.12":  # before, threshold has no strategy
        assert_same(
            torch.threshold(rows.amax(0), 0.5, 2.0).full_tensor(), torch.threshold(whole.amax(0), 0.5, 2.0), "threshold"
        )
