"""An optimizer whose first group is empty resumes with the settings of each group."""

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam([{"params": [], "lr": 0.25}, {"params": model.parameters(), "lr": 0.5}])
    resumed = torch.optim.Adam([{"params": []}, {"params": model.parameters()}])
    set_optimizer_state_dict(model, resumed, get_optimizer_state_dict(model, optimizer))
    assert [group["lr"] for group in resumed.param_groups] == [0.25, 0.5], "silently wrong: learning rates"
