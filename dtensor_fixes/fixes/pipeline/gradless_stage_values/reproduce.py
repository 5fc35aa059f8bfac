"""A pipeline trains with a mask that the first stage passes to the last."""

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

    class First(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return x > 0, super().forward(x)

    class Last(torch.nn.Linear):
        def forward(self, mask: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
            return super().forward(hidden * mask)

    rank, x, target = dist.get_rank(), torch.randn(4, 4), torch.randn(4, 4)
    layers: list[torch.nn.Module] = [First(4, 4), Last(4, 4)]
    loss_fn = torch.nn.functional.mse_loss
    (want,) = torch.autograd.grad(loss_fn(layers[1](*layers[0](x)), target), layers[rank].weight)
    schedule = ScheduleGPipe(PipelineStage(layers[rank], rank, 2, x.device), 2, loss_fn)
    if rank == 0:
        schedule.step(x)
    else:
        schedule.step(target=target)
    assert_same(layers[rank].weight.grad, want, "gradient of the weight")
