import torch
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy

from dtensor_fixes.reproducers.harness import assert_same

HALF = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)


def halves(*shape):
    """Numbers whose small sums and products bfloat16 holds exactly."""
    return torch.randint(-2, 3, shape) / 2


def exact_linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    layer.load_state_dict({"weight": halves(outputs, inputs), "bias": halves(outputs)})
    return layer


def assert_same_gradients(sharded, plain):
    for (name, got), want in zip(sharded.named_parameters(), plain.parameters(), strict=True):
        assert (got.grad is None) == (want.grad is None), name
        if want.grad is not None:
            assert_same(got.grad, want.grad, name)
