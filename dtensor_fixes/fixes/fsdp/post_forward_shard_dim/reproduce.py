"""A weight that is sharded by columns is resharded to half of the ranks after the forward pass."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    model, x = torch.nn.Linear(8, 4, bias=False), torch.randn(1, 8, requires_grad=True)
    want = model.weight.detach().sum(0, keepdim=True)
    fully_shard(model, mesh=make_mesh(4), reshard_after_forward=2, shard_placement_fn=lambda _: Shard(1))
    model(x).sum().backward()
    assert_same(x.grad, want, "gradient of the input")
