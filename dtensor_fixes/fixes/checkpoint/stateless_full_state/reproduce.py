"""Plain SGD resumes from a full state dict with its learning rate."""

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import assert_same, isolated, refusal


@isolated()
def reproduce() -> None:
    model, options = torch.nn.Linear(4, 4), StateDictOptions(full_state_dict=True)
    saved = get_optimizer_state_dict(model, torch.optim.SGD(model.parameters(), lr=0.5), options=options)
    resumed = torch.optim.SGD(model.parameters())
    set_optimizer_state_dict(model, resumed, saved, options=options)
    assert resumed.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
    assert not resumed.state, "plain SGD has state"

    want = model.weight.detach() - 0.5
    model.weight.grad = torch.ones(4, 4)
    resumed.step()
    assert_same(model.weight, want, "weight after a step")

    regrouped = torch.optim.SGD([{"params": [model.weight]}, {"params": [model.bias]}])
    with refusal(ValueError, match="parameter group"):
        set_optimizer_state_dict(model, regrouped, saved, options=options)
