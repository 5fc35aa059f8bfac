import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh = make_mesh(2, 2)
    total = DTensor.from_local(torch.tensor([1.0]), mesh, [Partial("sum"), Replicate()])
    product = DTensor.from_local(torch.tensor([3.0]), mesh, [Replicate(), Partial("product")])
    assert_same((total + product).full_tensor(), torch.tensor([11.0]), "a sum plus a product")

    # Indices are summed before they are masked: 3 and 6 are in different shards.
    table, terms = torch.randn(8, 3), torch.tensor([0, 1, 3])
    ids = DTensor.from_local(terms, mesh, [Replicate(), Partial("sum")])
    rows = torch.embedding(distribute_tensor(table, mesh, [Shard(0), Replicate()]), ids)
    rows = rows.redistribute(placements=[Replicate(), rows.placements[1]])
    assert_same(rows.full_tensor(), table[2 * terms], "a lookup of pending indices")
