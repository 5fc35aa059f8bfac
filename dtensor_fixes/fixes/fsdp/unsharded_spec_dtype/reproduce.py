"""A gate that TP replicates mixes two bfloat16 activations."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    class Mix(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gate = torch.nn.Parameter(torch.full((4,), 0.25))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            hidden = DTensor.from_local(x, mesh["tp"])
            return torch.lerp(hidden, hidden * 5, self.gate).to_local()

    mesh = make_mesh(1, 2, names=("dp", "tp"))
    model = distribute_module(Mix(), mesh["tp"])
    fully_shard(model, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    assert_same(model(torch.ones(4)).detach(), torch.full((4,), 2.0, dtype=torch.bfloat16))
