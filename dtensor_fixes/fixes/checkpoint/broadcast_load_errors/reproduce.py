"""Every rank learns that a checkpoint does not fit, so that all fall back to another."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from dtensor_fixes.reproducers.harness import NotApplicable, isolated


@isolated(gloo=2)
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's broadcast of objects needs numpy, which is not installed")
    model = torch.nn.Linear(4, 4)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    checkpoints = {
        "newest": get_optimizer_state_dict(model, torch.optim.Adam([model.weight], lr=0.25), options=options),
        "older": get_optimizer_state_dict(model, torch.optim.Adam(model.parameters(), lr=0.5), options=options),
    }

    resumed, loaded = torch.optim.Adam(model.parameters()), None
    for name, saved in checkpoints.items():
        try:
            set_optimizer_state_dict(model, resumed, saved if dist.get_rank() == 0 else {}, options=options)
        except (KeyError, RuntimeError) as error:
            assert "bias" in str(error), f"another error: {error}"
        else:
            loaded = name
            break
    assert loaded == "older", f"silently wrong: this rank takes the {loaded} checkpoint for the one that it loaded"
    assert resumed.param_groups[0]["lr"] == 0.5, "silently wrong: learning rate"
