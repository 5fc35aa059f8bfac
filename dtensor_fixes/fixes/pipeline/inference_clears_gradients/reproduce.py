"""An evaluation, or the first step of another schedule, leaves the gradients of an FSDP stage."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=1, own_processes="FSDP's backward hooks need the rank's process group")
def reproduce() -> None:
    layer, loss_fn = torch.nn.Linear(4, 4), torch.nn.functional.mse_loss
    x, target = torch.randn(4, 4), torch.randn(4, 4)
    (want,) = torch.autograd.grad(loss_fn(layer(x), target), layer.weight)
    weight = fully_shard(layer, mesh=make_mesh(1)).weight
    schedule = ScheduleGPipe(PipelineStage(layer, 0, 1, x.device), 1, loss_fn)
    schedule.step(x, target=target)
    schedule.eval(x, target=target)
    assert weight.grad is not None, "silently wrong: the gradient is gone"
    assert_same(weight.grad.full_tensor(), want, "gradient of the weight")

    # A new schedule infers the metadata again, here of a module that is unsharded.
    layer.unshard()
    schedule = ScheduleGPipe(PipelineStage(layer, 0, 1, x.device), 1, loss_fn)
    schedule.step(x, target=target)
    assert_same(weight.grad.full_tensor(), 2 * want, "gradient of two steps")
