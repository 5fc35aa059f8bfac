"""A rank that passes an empty state dict gets the weights of rank 0."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_state_dict

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(gloo=2, own_processes="torch cannot broadcast a state dict over the threaded group")
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's broadcast of objects needs numpy, which is not installed")
    model = torch.nn.Linear(4, 4, bias=False)
    optimizer = torch.optim.Adam(model.parameters())
    weights = {"weight": torch.ones(4, 4)} if dist.get_rank() == 0 else {}
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict={}, options=options)
    assert_same(model.weight, torch.ones(4, 4), "weight loaded")

    # If rank 0 has no weights either, only the optimizer is loaded.
    saved = get_optimizer_state_dict(model, torch.optim.Adam(model.parameters(), lr=0.5))
    state = saved if dist.get_rank() == 0 else {}
    set_state_dict(model, optimizer, model_state_dict={}, optim_state_dict=state, options=options)
    assert optimizer.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
    assert_same(model.weight, torch.ones(4, 4), "weight kept")
