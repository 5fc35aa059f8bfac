"""A stage under DDP takes two steps."""

import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.nn.parallel import DistributedDataParallel

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(gloo=1, own_processes="DDP's reducer needs a process group of its own")
def reproduce() -> None:
    layer, loss_fn = torch.nn.Linear(4, 4), torch.nn.functional.mse_loss
    x, target = torch.randn(4, 4), torch.randn(4, 4)
    want = torch.autograd.grad(loss_fn(layer(x), target), list(layer.parameters()))
    schedule = ScheduleGPipe(PipelineStage(DistributedDataParallel(layer), 0, 1, x.device), 2, loss_fn)
    for _ in range(2):
        layer.zero_grad()
        schedule.step(x, target=target)
        for param, grad in zip(layer.parameters(), want):
            assert_same(param.grad, grad, "gradient")
