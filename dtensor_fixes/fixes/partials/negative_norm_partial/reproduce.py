import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, loss = make_mesh(2), torch.randn(6), torch.tensor(-2.0)
    norm = distribute_tensor(whole, mesh, [Shard(0)]).norm()
    both = torch.stack([norm, distribute_tensor(loss, mesh, [Replicate()])])
    assert_same(both.full_tensor(), torch.stack([whole.norm(), loss]), "a norm beside a negative number")
    scattered = both.redistribute(placements=[Shard(0)])
    assert_same(scattered.full_tensor(), torch.stack([whole.norm(), loss]), "the same after a reduce-scatter")

    matrix = torch.randn(6, 4)
    for order in (2, 3):
        norms = torch.linalg.vector_norm(distribute_tensor(matrix, mesh, [Shard(0)]), order, dim=0)
        want = torch.linalg.vector_norm(matrix, order, dim=0)
        for factor in (2, -2):
            for placement in (Replicate(), Shard(0)):
                got = (norms * factor).redistribute(placements=[placement])
                assert_same(got.full_tensor(), want * factor, f"{order}-norms times {factor}")
