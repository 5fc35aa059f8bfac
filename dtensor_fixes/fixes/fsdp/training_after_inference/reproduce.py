"""A validation pass in inference mode comes before the first training step."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    model = fully_shard(torch.nn.Linear(4, 4), mesh=make_mesh(2), reshard_after_forward=True)
    with torch.inference_mode():
        model(torch.ones(3, 4))
    model(torch.ones(3, 4, requires_grad=True)).sum().backward()
    assert_same(model.weight.grad, torch.full((4, 4), 3.0), "gradient")
