import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.tensor([[0.0, 3.0], [1.0, 0.0]])
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    assert_same(rows.sum() + 1, whole.sum() + 1, "a sum plus a number")
    norms, want = rows.norm(dim=0), whole.norm(dim=0)
    assert_same(norms[0] + norms[1], want[0] + want[1], "a norm plus a norm")
    assert_same(torch._foreach_add([rows.sum()], 1)[0], whole.sum() + 1, "a list of sums plus a number")
    assert_same(torch.threshold(rows.amax(0), 0.5, 2.0), torch.threshold(whole.amax(0), 0.5, 2.0), "threshold")
