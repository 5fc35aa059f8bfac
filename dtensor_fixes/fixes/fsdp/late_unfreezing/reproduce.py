"""A unit is frozen for the first forward pass, and trained in the second."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    model = torch.nn.Linear(4, 4).requires_grad_(False)
    fully_shard(model, mesh=make_mesh(2), mp_policy=MixedPrecisionPolicy(torch.bfloat16), reshard_after_forward=True)
    model(torch.ones(3, 4))
    model.requires_grad_(True)
    model(torch.ones(3, 4)).sum().backward()
    assert_same(model.bias.grad.full_tensor(), torch.full((4,), 3.0), "gradient")
