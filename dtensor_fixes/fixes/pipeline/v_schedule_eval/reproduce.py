"""DualPipeV evaluates two stages that are on one rank."""

import torch
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import ScheduleDualPipeV

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(fake=1)
def reproduce() -> None:
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.randn(4, 4)
    stages = [PipelineStage(layer, index, 2, x.device) for index, layer in enumerate(model)]
    schedule = ScheduleDualPipeV(stages, 2, torch.nn.functional.mse_loss)
    for batch in (x, 2 * x):
        with torch.no_grad():
            assert_same(schedule.eval(batch, target=x), model(batch), "output")
    for param in model.parameters():
        assert param.grad is None
