"""One backward pass follows two checkpointed forward passes of a unit."""

import copy

import torch
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    def loss_of(unit: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda hidden: unit(hidden).sin(), x, use_reentrant=False).sum()

    plain = torch.nn.Linear(4, 4)
    chosen, rejected = torch.randn(2, 3, 4, requires_grad=True)
    sharded = fully_shard(copy.deepcopy(plain), mesh=make_mesh(2))
    for unit in (plain, sharded):
        (loss_of(unit, chosen) - loss_of(unit, rejected)).backward()
    assert_same(sharded.weight.grad.full_tensor(), plain.weight.grad, "gradient")
