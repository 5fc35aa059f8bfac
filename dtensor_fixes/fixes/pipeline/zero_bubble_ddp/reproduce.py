"""The last weight step of a stage under DDP leaves the mean of the replicas' gradients."""

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.nn.parallel import DistributedDataParallel

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated(gloo=2, own_processes="DDP's reducer needs a process group of its own")
def reproduce() -> None:
    for find_unused in (False, True):
        layer, batch = torch.nn.Linear(4, 4), torch.randn(2, 3, 4)
        layer.bias.requires_grad_(False)
        if find_unused:
            layer.unused = torch.nn.Parameter(torch.randn(4))
        (want,) = torch.autograd.grad(layer(batch).square().mean(), layer.weight)
        replica = DistributedDataParallel(layer, find_unused_parameters=find_unused)
        stage = PipelineStage(replica, 1, 2, batch.device)

        # What a schedule does for one microbatch, without the other stage.
        x = batch[dist.get_rank()].clone().requires_grad_()
        loss = stage.forward_maybe_with_nosync(x).square().mean()
        arguments = {"stage_output": [loss], "output_grads": None, "input_values": [x]}
        _, groups = stage.backward_maybe_with_nosync("input", arguments)
        arguments["param_groups"] = groups
        stage.backward_maybe_with_nosync("weight", arguments, last_backward=True)
        assert_same(layer.weight.grad, want, "gradient of the weight")
        assert layer.bias.grad is None
        if find_unused:
            assert layer.unused.grad is None
