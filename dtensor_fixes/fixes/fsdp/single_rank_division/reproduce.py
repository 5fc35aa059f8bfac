"""Replicas with one shard each sum their gradients and divide them by four."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    model = fully_shard(torch.nn.Linear(4, 4), mesh=make_mesh(2, 1, names=("replicate", "shard")))
    model.set_gradient_divide_factor(4)
    model.set_force_sum_reduction_for_comms(True)
    model(torch.ones(6, 4)).sum().backward()
    assert_same(model.bias.grad.full_tensor(), torch.full((4,), 2 * 6 / 4), "gradient")
