"""Two neighbouring stages on one rank train with gloo."""

import torch
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import ScheduleDualPipeV

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(gloo=1, own_processes="the fault is in gloo's sends", cpu_only="NCCL lets a rank send to itself")
def reproduce() -> None:
    if not hasattr(PipelineStage, "perform_reduce_grad"):
        raise NotApplicable("stages cannot connect over gloo before torch 2.10")
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.randn(4, 4)
    stages = [PipelineStage(layer, index, 2, x.device) for index, layer in enumerate(model)]
    assert_same(ScheduleDualPipeV(stages, 2, torch.nn.functional.mse_loss).step(x, target=x), model(x), "output")
