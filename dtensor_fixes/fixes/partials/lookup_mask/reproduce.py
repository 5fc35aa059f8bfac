import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, table, ids = make_mesh(2), torch.randn(8, 4), torch.tensor([0, 5, 7, 2])
    sharded = distribute_tensor(table, mesh, [Shard(0)])
    rows = F.embedding(distribute_tensor(ids, mesh), sharded)
    assert_same(rows.sin().full_tensor(), table[ids].sin(), "the first use")
    assert_same(rows.cos().full_tensor(), table[ids].cos(), "the second use")
    assert_same(rows.redistribute(placements=[Shard(0)]).full_tensor(), table[ids], "a reduce-scatter")

    # Two lookups of one shape, with different masks, are pending together.
    other_ids = torch.tensor([6, 1, 2, 4])
    first = F.embedding(distribute_tensor(ids, mesh), sharded)
    second = F.embedding(distribute_tensor(other_ids, mesh), sharded)
    assert_same(first.full_tensor(), table[ids], "the first lookup")
    assert_same(second.full_tensor(), table[other_ids], "the second lookup")

    index = ids.view(1, 4)
    gathered = sharded.gather(0, distribute_tensor(index, mesh))
    for _ in range(2):
        assert_same(gathered.full_tensor(), table.gather(0, index), "gather")
