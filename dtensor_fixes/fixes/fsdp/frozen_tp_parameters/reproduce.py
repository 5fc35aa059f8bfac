"""A frozen norm stays frozen under sequence parallelism."""

import torch
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    norm = parallelize_module(torch.nn.LayerNorm(4).requires_grad_(False), make_mesh(2), SequenceParallel())
    assert not norm.weight.requires_grad, "silently wrong: the weight would be trained"
