"""A lookup runs in eager mode, and the reduction of its result is compiled."""

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.10":
        raise NotApplicable("Dynamo has no guard of its own for a DTensor's spec")
    mesh, table = make_mesh(2), torch.randn(6, 4)
    sharded = distribute_tensor(table, mesh, [Shard(0)]).requires_grad_()
    reduce = compiled(lambda rows: rows.redistribute(mesh, [Replicate()]) + 1)
    for tokens in (torch.tensor([0, 5, 2]), torch.tensor([4, 1, 3])):
        rows = F.embedding(distribute_tensor(tokens, mesh, [Replicate()]), sharded)
        assert_same(reduce(rows).to_local(), table[tokens] + 1)
