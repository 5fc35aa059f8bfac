"""An optimizer state dict loads with the options that it was read with."""

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Linear(4, 4)
    optimizer, resumed = torch.optim.Adam(model.parameters(), lr=0.5), torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    options = StateDictOptions(full_state_dict=True, flatten_optimizer_state_dict=True)
    saved = get_optimizer_state_dict(model, optimizer, options=options)
    set_optimizer_state_dict(model, resumed, saved, options=options)
    for param in model.parameters():
        for name in ("step", "exp_avg", "exp_avg_sq"):
            assert_same(resumed.state[param][name], optimizer.state[param][name], name)
    assert resumed.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
