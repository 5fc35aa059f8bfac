"""Two steps of a pipeline accumulate the sum of their gradients."""

import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(fake=1)
def reproduce() -> None:
    layer, loss_fn = torch.nn.Linear(4, 4), torch.nn.functional.mse_loss
    schedule = ScheduleGPipe(PipelineStage(layer, 0, 1, layer.weight.device), 2, loss_fn)
    want = torch.zeros(4, 4)
    for _ in range(2):
        x, target = torch.randn(4, 4), torch.randn(4, 4)
        want += torch.autograd.grad(loss_fn(layer(x), target), layer.weight)[0]
        schedule.step(x, target=target)
    assert_same(layer.weight.grad, want, "accumulated gradient")
