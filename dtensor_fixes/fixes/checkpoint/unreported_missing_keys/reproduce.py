"""Loading a full state dict reports the keys that load_state_dict reports."""

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    model = torch.nn.Linear(4, 4)
    weights = {"weight": torch.randn(4, 4)}
    want = model.load_state_dict(weights, strict=False).missing_keys
    options = StateDictOptions(full_state_dict=True, strict=False)
    got = set_model_state_dict(model, weights, options=options).missing_keys
    assert got == want, f"silently wrong: the missing keys are {got}, not {want}"
