import itertools

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Partial, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, weight, tokens = make_mesh(2), torch.randn(4, 3), torch.tensor([[1, 2], [1, 1]])
    for by_frequency, dim in itertools.product((True, False), (0, 1)):
        whole = weight.clone().requires_grad_()
        F.embedding(tokens, whole, scale_grad_by_freq=by_frequency).sum().backward()
        table = distribute_tensor(weight.clone(), mesh).requires_grad_()
        rows = F.embedding(distribute_tensor(tokens, mesh, [Shard(dim)]), table, scale_grad_by_freq=by_frequency)
        rows.to_local().sum().backward()
        assert_same(table.grad.full_tensor(), whole.grad, "the table's gradient")
        if not by_frequency:  # The tokens stay sharded.
            assert table.grad.placements == (Partial(),)
