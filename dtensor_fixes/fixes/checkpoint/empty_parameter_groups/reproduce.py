"""An optimizer whose first group is empty resumes with the settings of each group."""

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam([{"params": [], "lr": 0.25}, {"params": model.parameters(), "lr": 0.5}])
    resumed = torch.optim.Adam([{"params": []}, {"params": model.parameters()}])
    set_optimizer_state_dict(model, resumed, get_optimizer_state_dict(model, optimizer))
    assert [group["lr"] for group in resumed.param_groups] == [0.25, 0.5], "silently wrong: learning rates"

    def adam(param: torch.Tensor, rates: list[float]) -> torch.optim.Adam:
        """Only the second group has a parameter."""
        return torch.optim.Adam([{"params": [param] if i == 1 else [], "lr": lr} for i, lr in enumerate(rates)])

    # Two optimizers, each with two empty groups. Flattening does not save those.
    for flatten, want in (False, [1, 2, 3, 4, 5, 6]), (True, [9, 2, 9, 9, 5, 9]):
        options = StateDictOptions(flatten_optimizer_state_dict=flatten)
        trained = [adam(model.weight, [1, 2, 3]), adam(model.bias, [4, 5, 6])]
        fresh = [adam(model.weight, [9, 9, 9]), adam(model.bias, [9, 9, 9])]
        saved = get_optimizer_state_dict(model, trained, options=options)
        set_optimizer_state_dict(model, fresh, saved, options=options)
        rates = [group["lr"] for optim in fresh for group in optim.param_groups]
        assert rates == want, "silently wrong: learning rates of two optimizers"
