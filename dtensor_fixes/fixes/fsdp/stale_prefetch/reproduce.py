"""Two microbatches run a unit whose output the loss does not use, with parameters resharded to half of the ranks."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.probe, self.head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return self.probe(x).detach(), self.head(x)

    mesh, model, x = make_mesh(4), Model(), torch.randn(3, 4)
    want, _ = model(x)
    for unit in (model.probe, model.head, model):
        fully_shard(unit, mesh=mesh, reshard_after_forward=2)
    for is_last in (False, True):
        model.set_is_last_backward(is_last)
        probed, output = model(x)
        assert_same(probed, want, "output of the unused unit")
        output.sum().backward()
