"""Rank 0 has a checkpoint whose weight was transposed when it was converted."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(gloo=2)
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's broadcast of objects needs numpy, which is not installed")
    model, weight = torch.nn.Linear(4, 3, bias=False), torch.arange(12.0).view(4, 3).t()
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, {"weight": weight} if dist.get_rank() == 0 else {}, options=options)
    assert_same(model.weight, weight, "weight loaded")
