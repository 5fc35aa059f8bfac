"""Reading an optimizer's state before the first step leaves that step as it is."""

import copy

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    unread, x = torch.nn.Linear(4, 6), torch.randn(3, 4)
    read = copy.deepcopy(unread)
    for model in (unread, read):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        if model is read:
            get_optimizer_state_dict(model, optimizer)
        model(x).square().sum().backward()
        optimizer.step()
    assert_same(read.weight, unread.weight, "weight after one step")
