"""Two steps of a pipeline accumulate the sum of their gradients, and an evaluation leaves it."""

import torch
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.pipelining.schedules import ScheduleDualPipeV, _PipelineSchedule

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(fake=1)
def reproduce() -> None:
    loss_fn = torch.nn.functional.mse_loss

    def check_two_steps(schedule: _PipelineSchedule, model: torch.nn.Module, weight: torch.Tensor) -> torch.Tensor:
        want = torch.zeros(4, 4)
        for _ in range(2):
            x, target = torch.randn(4, 4), torch.randn(4, 4)
            want += torch.autograd.grad(loss_fn(model(x), target), weight)[0]
            schedule.step(x, target=target)
        assert_same(weight.grad, want, "accumulated gradient")
        return want

    for schedule_class in (ScheduleGPipe, Schedule1F1B):
        layer = torch.nn.Linear(4, 4)
        device = layer.weight.device
        schedule = schedule_class(PipelineStage(layer, 0, 1, device), 2, loss_fn)
        want = check_two_steps(schedule, layer, layer.weight)
        schedule.eval(torch.randn(4, 4), target=torch.randn(4, 4))
        assert_same(layer.weight.grad, want, "gradient after an evaluation")

    # Two stages on one rank share a weight.
    first, last = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    last.weight = first.weight
    stages = [PipelineStage(first, 0, 2, device), PipelineStage(last, 1, 2, device)]
    check_two_steps(ScheduleDualPipeV(stages, 2, loss_fn), torch.nn.Sequential(first, last), first.weight)
