"""Plain SGD resumes from a full state dict with its learning rate."""

import importlib.util

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import assert_same, isolated, refusal


@isolated(gloo=2)
def reproduce() -> None:
    model, options = torch.nn.Linear(4, 4, bias=False), StateDictOptions(full_state_dict=True)
    saved = get_optimizer_state_dict(model, torch.optim.SGD(model.parameters(), lr=0.5), options=options)
    resumed = torch.optim.SGD(model.parameters())
    set_optimizer_state_dict(model, resumed, saved, options=options)
    assert resumed.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
    assert not resumed.state, "plain SGD has state"

    want = model.weight.detach() - 0.5
    model.weight.grad = torch.ones(4, 4)
    resumed.step()
    assert_same(model.weight, want, "weight after a step")

    if importlib.util.find_spec("numpy") is not None:  # for the broadcast of objects
        # Momentum would reach rank 0 alone.
        with_momentum = torch.optim.SGD(model.parameters(), momentum=0.9)
        with_momentum.step()
        saved = get_optimizer_state_dict(model, with_momentum, options=options)
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        with refusal(RuntimeError, match="no state to load 'state.weight.momentum_buffer' into"):
            set_optimizer_state_dict(model, resumed, {} if torch.distributed.get_rank() else saved, options=options)
