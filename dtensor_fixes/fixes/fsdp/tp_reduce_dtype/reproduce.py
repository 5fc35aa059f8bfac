"""Under sequence parallelism a bias gets 256 from one rank and 1 from the other. bfloat16 cannot hold the sum."""

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(1, 2, names=("dp", "tp"))
    norm = parallelize_module(torch.nn.LayerNorm(4), mesh["tp"], SequenceParallel(use_local_output=True))
    fully_shard(norm, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    (norm(torch.randn(1, 1, 4)) * (256, 1)[dist.get_rank()]).sum().backward()
    assert_same(norm.bias.grad.full_tensor(), torch.full((4,), 257.0), "gradient")
