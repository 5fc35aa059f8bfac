"""A frozen integer parameter is sharded, and keeps its dtype under mixed precision."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    model, codes = torch.nn.Linear(4, 4), torch.arange(1000, 1008)
    model.codes = torch.nn.Parameter(codes.clone(), requires_grad=False)
    fully_shard(model, mesh=make_mesh(2), mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    model.unshard()
    assert_same(model.codes.data, codes, "gathered codes")
