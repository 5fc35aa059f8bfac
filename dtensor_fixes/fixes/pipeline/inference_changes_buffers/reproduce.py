"""After a pipeline's first step, BatchNorm has seen the microbatches and nothing else."""

import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(fake=1)
def reproduce() -> None:
    plain, staged, x = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4), torch.randn(8, 4)
    for microbatch in x.chunk(2):
        plain(microbatch)
    ScheduleGPipe(PipelineStage(staged, 0, 1, x.device), 2, torch.nn.functional.mse_loss).step(x, target=x)
    assert_same(staged.running_var, plain.running_var, "running variance")
