import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh, table, tokens = make_mesh(2, 2), torch.randn(8, 3), torch.tensor([0, 1, 1, 0])

    def look_up(weight: torch.Tensor, ids: torch.Tensor, *placements: Placement) -> DTensor:
        return torch.embedding(distribute_tensor(weight, mesh, placements), distribute_tensor(ids, mesh))

    assert_same(look_up(table, tokens, Shard(0), Shard(0)).full_tensor(), table[tokens], "embedding")

    # Half of the ranks hold no row of this table.
    zeros = torch.zeros_like(tokens)
    assert_same(look_up(table[:1], zeros, Shard(0), Replicate()).full_tensor(), table[zeros], "empty shards")

    # One plain cut gives a masked partial. No other operand is converted to it.
    tokens, other = torch.tensor([0, 7, 2, 5]), torch.randn(4, 3)
    for combine in (torch.add, lambda a, b: torch.stack([a, b])):
        rows = look_up(table, tokens, Shard(0), Replicate())
        assert rows.placements[0].is_partial()
        got = combine(rows, distribute_tensor(other, mesh))
        assert_same(got.full_tensor(), combine(table[tokens], other), "an op on the result")
