"""Rank 0 has a checkpoint whose weight was transposed when it was converted."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(gloo=2, own_processes="torch cannot broadcast a state dict over the threaded group")
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's broadcast of objects needs numpy, which is not installed")
    model, weight = torch.nn.Linear(4, 3, bias=False), torch.arange(12.0).view(4, 3).t()
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, {"weight": weight} if dist.get_rank() == 0 else {}, options=options)
    assert_same(model.weight, weight, "weight loaded")

    # An optimizer's state keeps the memory format of its parameter.
    conv = torch.nn.Conv2d(3, 4, 2, bias=False).to(memory_format=torch.channels_last)
    optimizer, resumed = torch.optim.Adam(conv.parameters()), torch.optim.Adam(conv.parameters())
    conv.weight.grad = torch.empty_like(conv.weight).copy_(torch.arange(48.0).view(4, 3, 2, 2))
    optimizer.step()
    optimizer.zero_grad()
    saved = get_optimizer_state_dict(conv, optimizer)
    set_optimizer_state_dict(conv, resumed, saved if dist.get_rank() == 0 else {}, options=options)
    moment = resumed.state[conv.weight]["exp_avg"]
    assert_same(moment, 0.1 * torch.arange(48.0).view(4, 3, 2, 2), "first moment")
    assert moment.stride() == conv.weight.stride(), "silently wrong: memory format"
