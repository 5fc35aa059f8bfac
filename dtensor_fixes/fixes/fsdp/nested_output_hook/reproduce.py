"""A unit returns a dataclass inside a class that is registered as a pytree."""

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
        def __init__(self, prediction: Prediction) -> None:
            self.prediction = prediction

    class Model(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> Batch:
            return Batch(Prediction(super().forward(x)))

    register_pytree_node(Batch, lambda batch: ([batch.prediction], None), lambda children, _: Batch(*children))
    model = fully_shard(Model(4, 4), mesh=make_mesh(2))
    model(torch.ones(3, 4)).prediction.logits.sum().backward()
    model.reshard()
    assert model.weight.grad is not None, "silently wrong: no gradient"
    assert_same(model.weight.grad, torch.full((4, 4), 3.0), "gradient")
