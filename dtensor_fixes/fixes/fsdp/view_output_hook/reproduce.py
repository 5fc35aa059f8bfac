"""A residual is added in place to the view that a unit returns."""

import warnings

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    warnings.filterwarnings("ignore", ".*returned a view tensor")
    unit = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Flatten(0)), mesh=make_mesh(2))
    output = unit(torch.ones(3, 4))
    output += 1
    output.sum().backward()
    unit.reshard()
    assert unit[0].weight.grad is not None, "silently wrong: no gradient"
    assert_same(unit[0].weight.grad, torch.full((4, 4), 3.0), "gradient")
