"""With strict=False, a flattened state dict loads into an optimizer that has gained a layer."""

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import assert_same, isolated, refusal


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

    # A group that has only new parameters keeps its settings.
    for flatten in (False, True):
        options = StateDictOptions(flatten_optimizer_state_dict=flatten, strict=False)
        saved = get_optimizer_state_dict(model, optimizer, options=options)
        grown = torch.optim.Adam([{"params": layer.parameters()} for layer in model], lr=0.25)
        set_optimizer_state_dict(model, grown, saved, options=options)
        assert [group["lr"] for group in grown.param_groups] == [0.25, 0.5], "silently wrong: learning rates"

    # With strict=True, the error names a missing setting.
    options = StateDictOptions(flatten_optimizer_state_dict=True)
    saved = get_optimizer_state_dict(model, optimizer, options=options)
    saved = {key: value for key, value in saved.items() if not key.endswith(".eps")}
    with refusal(RuntimeError, match="Missing optimizer setting 'eps'"):
        set_optimizer_state_dict(model, optimizer, saved, options=options)
