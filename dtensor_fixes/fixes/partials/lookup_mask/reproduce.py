import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, table, ids = make_mesh(2), torch.randn(8, 4), torch.tensor([0, 5, 7, 2])
    rows = F.embedding(distribute_tensor(ids, mesh), distribute_tensor(table, mesh, [Shard(0)]))
    assert_same(rows.sin().full_tensor(), table[ids].sin(), "the first use")
    assert_same(rows.cos().full_tensor(), table[ids].cos(), "the second use")
