"""A job resumes although one of its layers had not been used when it stopped."""

import copy

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.randn(3, 4)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    model[0](x).sum().backward()
    optimizer.step()
    optimizer.zero_grad()

    resumed = copy.deepcopy(model)
    resumed_optimizer = torch.optim.Adam(resumed.parameters(), lr=0.1)
    set_optimizer_state_dict(resumed, resumed_optimizer, copy.deepcopy(get_optimizer_state_dict(model, optimizer)))
    for layers, stepper in ((model, optimizer), (resumed, resumed_optimizer)):
        layers(x).square().sum().backward()
        stepper.step()
    for got, want in zip(resumed.parameters(), model.parameters()):
        assert_same(got, want, "weight after resuming")
