"""A zero-bubble schedule gives a layer under FSDP's defaults the gradient of every microbatch."""

import copy
import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleInterleavedZeroBubble

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh, refusal


@isolated(gloo=2, own_processes="stages send to each other")
def reproduce() -> None:
    if not hasattr(PipelineStage, "perform_reduce_grad"):
        raise NotApplicable("stages cannot connect over gloo before torch 2.10")
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's stages exchange their shapes through numpy, which is not installed")
    rank, x, target = dist.get_rank(), torch.randn(4, 4), torch.randn(4, 4)
    mesh, loss_fn = make_mesh(2, 1, names=("pp", "dp"))["dp"], torch.nn.functional.mse_loss
    plain = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(4, 4)) for _ in range(4)))
    split, stages = copy.deepcopy(plain), []
    for index in (rank, rank + 2):
        fully_shard(split[index][0], mesh=mesh)
        stages.append(PipelineStage(fully_shard(split[index], mesh=mesh), index, 4, x.device))

    schedule = ScheduleInterleavedZeroBubble(stages, 2, loss_fn)
    if rank == 0:
        schedule.step(x)
    else:
        schedule.step(target=target)
    loss_fn(plain(x), target).backward()
    for index in (rank + 2, rank):
        got = split[index][0].weight.grad
        assert got is not None, "silently wrong: the weight has no gradient"
        assert_same(got.full_tensor(), plain[index][0].weight.grad, "gradient of the weight")

    # Nothing would reduce the gradients of an FSDP layer below a plain module.
    module = torch.nn.Sequential(fully_shard(torch.nn.Linear(4, 4), mesh=mesh))
    stage = PipelineStage(module, rank, 2, x.device)
    with refusal(RuntimeError, match="Call fully_shard on the stage's module"):
        stage.backward_maybe_with_nosync("input", {})
