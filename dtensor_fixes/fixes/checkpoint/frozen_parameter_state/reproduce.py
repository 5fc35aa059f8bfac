"""A layer that was trained and then frozen keeps its moments through a state dict."""

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    optimizer, resumed = torch.optim.Adam(model.parameters()), torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    frozen = model[0].weight.requires_grad_(False)

    set_optimizer_state_dict(model, resumed, get_optimizer_state_dict(model, optimizer))
    assert frozen in resumed.state, "silently wrong: the frozen weight has lost its state"
    assert_same(resumed.state[frozen]["exp_avg"], optimizer.state[frozen]["exp_avg"], "first moment")
