import torch
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, index = make_mesh(2), torch.randn(6, 3), torch.tensor([[0, 1], [2, 0], [1, 1], [0, 2]])

    def sharded(tensor: torch.Tensor) -> DTensor:
        return distribute_tensor(tensor, mesh, [Shard(0)])

    assert_same(sharded(whole).gather(1, sharded(index)).full_tensor(), whole.gather(1, index))

    target = torch.randn(4, 3)
    got = sharded(target).scatter_add(1, sharded(index), sharded(whole))
    assert_same(got.full_tensor(), target.scatter_add(1, index, whole), "a longer source")

    # Tensors of one length stay sharded.
    got = sharded(target).gather(1, sharded(index))
    assert got.placements == (Shard(0),)
    assert_same(got.full_tensor(), target.gather(1, index))
    got = sharded(target).scatter_add(1, sharded(index), sharded(target))
    assert got.placements == (Shard(0),)
    assert_same(got.full_tensor(), target.scatter_add(1, index, target))
