"""Two microbatches use different parameters, and only the second is all-reduced."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    class Experts(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.ParameterList([torch.ones(4), torch.ones(4)])

        def forward(self, x: torch.Tensor, expert: int) -> torch.Tensor:
            return x * self.weights[expert]

    model = fully_shard(Experts(), mesh=make_mesh(2, 1, names=("replicate", "shard")))
    batches = torch.randn(2, 4)
    for expert in (0, 1):
        model.set_requires_all_reduce(expert == 1)
        model(batches[expert], expert).sum().backward()
    for expert in (1, 0):
        assert_same(model.weights[expert].grad.full_tensor(), batches[expert], f"gradient of expert {expert}")
