"""A compiled layer inside a checkpoint wrapper has the keys of the plain layer."""

import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_model_state_dict

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    layer = torch.nn.Linear(4, 4)
    want = sorted(torch.nn.Sequential(layer).state_dict())
    got = sorted(get_model_state_dict(torch.nn.Sequential(checkpoint_wrapper(torch.compile(layer, backend="eager")))))
    assert got == want, f"silently wrong: the keys are {got}, not {want}"
