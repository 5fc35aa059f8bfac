import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh, table, tokens = make_mesh(2, 2), torch.randn(8, 3), torch.tensor([0, 1, 1, 0])
    rows = torch.embedding(
        distribute_tensor(table, mesh, [Shard(0), Shard(0)]),
        distribute_tensor(tokens, mesh, [Replicate(), Replicate()]),
    )
    assert_same(rows, table[tokens], "embedding")
