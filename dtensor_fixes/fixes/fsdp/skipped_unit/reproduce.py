"""Gradients are accumulated while one unit, such as a vision tower, is skipped."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, policy = make_mesh(2), MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    model = torch.nn.Linear(4, 4)
    model.tower = fully_shard(torch.nn.Linear(4, 4), mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy)
    for is_last in (False, True):
        model.set_requires_gradient_sync(is_last)
        model(torch.ones(3, 4)).sum().backward()
    assert_same(model.weight.grad.full_tensor(), torch.full((4, 4), 6.0), "gradient")
    assert model.tower.weight.grad is None
