"""A pipeline that is validated before its first step trains."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(gloo=2, own_processes="stages send to each other")
def reproduce() -> None:
    if not hasattr(PipelineStage, "perform_reduce_grad"):
        raise NotApplicable("stages cannot connect over gloo before torch 2.10")
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's stages exchange their shapes through numpy, which is not installed")
    rank, x, target = dist.get_rank(), torch.randn(4, 4), torch.randn(4, 4)
    model, loss_fn = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.nn.functional.mse_loss
    (want,) = torch.autograd.grad(loss_fn(model(x), target), model[rank].weight)
    schedule = ScheduleGPipe(PipelineStage(model[rank], rank, 2, x.device), 2, loss_fn)
    for run in (schedule.eval, schedule.step):
        if rank == 0:
            run(x)
        else:
            run(target=target)
    assert_same(model[rank].weight.grad, want, "gradient of the weight")
