import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.functional import cross_entropy

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    scores, labels = torch.randn(6, 5) * 3, torch.tensor([-100, -100, 1, 4, 2, 3])
    loss = cross_entropy(distribute_tensor(scores, mesh, [Shard(0)]), distribute_tensor(labels, mesh, [Shard(0)]))
    assert_same(loss.full_tensor(), cross_entropy(scores, labels), "mean loss with ignored labels")
