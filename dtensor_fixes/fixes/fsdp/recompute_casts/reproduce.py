"""A unit with a float32 input is recomputed under mixed precision."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    policy = MixedPrecisionPolicy(torch.bfloat16)
    block = fully_shard(torch.nn.Linear(4, 4), mesh=make_mesh(2), mp_policy=policy)
    checkpoint(block, torch.ones(3, 4), use_reentrant=False).sum().backward()
    assert_same(block.weight.grad.full_tensor(), torch.full((4, 4), 3.0), "gradient")
