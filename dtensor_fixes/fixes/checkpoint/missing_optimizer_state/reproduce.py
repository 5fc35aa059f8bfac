"""With strict=False, a flattened state dict loads into an optimizer that has gained a layer."""

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    optimizer = torch.optim.Adam(model[1].parameters(), lr=0.5)
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    model.zero_grad()
    options = StateDictOptions(flatten_optimizer_state_dict=True, strict=False)

    grown = torch.optim.Adam(model.parameters())
    set_optimizer_state_dict(model, grown, get_optimizer_state_dict(model, optimizer, options=options), options=options)
    assert grown.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
    assert_same(grown.state[model[1].weight]["exp_avg"], optimizer.state[model[1].weight]["exp_avg"], "first moment")
