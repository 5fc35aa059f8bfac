"""A parameter gets its first gradient in the microbatch that reduces."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    class Model(torch.nn.Linear):
        def forward(self, x: torch.Tensor, with_bias: bool) -> torch.Tensor:
            return torch.nn.functional.linear(x, self.weight, self.bias if with_bias else None)

    model = fully_shard(Model(4, 3), mesh=make_mesh(2), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    for is_last in (False, True):
        model.set_requires_gradient_sync(is_last)
        model(torch.ones(5, 4), with_bias=is_last).sum().backward()
    assert_same(model.weight.grad.full_tensor(), torch.full((3, 4), 10.0), "gradient of the weight")
    assert_same(model.bias.grad.full_tensor(), torch.full((3,), 5.0), "gradient of the bias")
