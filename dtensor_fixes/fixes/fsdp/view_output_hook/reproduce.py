"""A residual is added in place to the view that a unit returns."""

import copy
import warnings

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    warnings.filterwarnings("ignore", ".*returned a view tensor")
    mesh = make_mesh(2)
    unit = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Flatten(0)), mesh=mesh)
    output = unit(torch.ones(3, 4))
    output += 1
    output.sum().backward()
    unit.reshard()
    assert unit[0].weight.grad is not None, "silently wrong: no gradient"
    assert_same(unit[0].weight.grad.full_tensor(), torch.full((4, 4), 3.0), "gradient")

    # Here backward needs the resharded weight, and the unit writes to the base.
    class Doubled(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            base = super().forward(x)
            view = base.flatten()
            base.mul_(2)
            return view

    plain, x = Doubled(4, 4), torch.randn(3, 4, requires_grad=True)
    want_x, want_weight = torch.autograd.grad(plain(x).relu_().sum(), [x, plain.weight])
    unit = fully_shard(copy.deepcopy(plain), mesh=mesh, reshard_after_forward=True)
    unit(x).relu_().sum().backward()
    assert_same(x.grad, want_x, "gradient of the input")
    assert_same(unit.weight.grad.full_tensor(), want_weight, "gradient of the weight")
