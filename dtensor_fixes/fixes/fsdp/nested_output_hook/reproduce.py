"""A unit returns a dataclass, in containers, inside a class that is registered as a pytree."""

import dataclasses

import torch
from torch.distributed.fsdp import fully_shard
from torch.utils._pytree import register_pytree_node

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    @dataclasses.dataclass
    class Prediction:
        logits: torch.Tensor

    class Batch:
        def __init__(self, heads: list[dict[str, Prediction]]) -> None:
            self.heads = heads

    class Model(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> Batch:
            return Batch([{"main": Prediction(super().forward(x))}])

    register_pytree_node(Batch, lambda batch: ([batch.heads], None), lambda children, _: Batch(*children))
    mesh = make_mesh(2)
    # The input's gradient needs the weight, which has to be gathered again.
    for input_needs_grad in (False, True):
        model, x = Model(4, 4), torch.ones(3, 4, requires_grad=input_needs_grad)
        want_x = torch.ones(3, 4) @ model.weight.detach()
        fully_shard(model, mesh=mesh, reshard_after_forward=input_needs_grad)
        model(x).heads[0]["main"].logits.sum().backward()
        model.reshard()
        assert model.weight.grad is not None, "silently wrong: no gradient"
        assert_same(model.weight.grad.full_tensor(), torch.full((4, 4), 3.0), "gradient of the weight")
        if input_needs_grad:
            assert_same(x.grad, want_x, "gradient of the input")
