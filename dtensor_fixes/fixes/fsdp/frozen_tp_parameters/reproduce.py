"""Under sequence parallelism, a norm's frozen weight stays frozen and its bias still trains."""

import torch
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    norm = torch.nn.LayerNorm(4)
    norm.weight.requires_grad_(False)
    parallelize_module(norm, make_mesh(2), SequenceParallel())
    assert not norm.weight.requires_grad, "silently wrong: the weight would be trained"
    assert norm.bias.requires_grad
    for param in norm.parameters():
        assert param.placements == (Replicate(),)
