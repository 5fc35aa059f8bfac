"""Loading a full state dict reports the keys that load_state_dict reports."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

from dtensor_fixes.reproducers.harness import assert_same, isolated, refusal


@isolated(gloo=2, own_processes="torch cannot broadcast a state dict over the threaded group")
def reproduce() -> None:
    model = torch.nn.Linear(4, 4)
    weights = {"weight": torch.randn(4, 4)}
    want = model.load_state_dict(weights, strict=False).missing_keys
    options = StateDictOptions(full_state_dict=True, strict=False)
    got = set_model_state_dict(model, weights, options=options).missing_keys
    assert got == want, f"silently wrong: the missing keys are {got}, not {want}"

    weight = torch.ones(4, 4)
    strict = StateDictOptions(full_state_dict=True)
    with refusal(RuntimeError, match="Missing key.*bias"):
        set_model_state_dict(model, {"weight": weight}, options=strict)

    # A strict load needs only one name of a tied weight, and no ignored one.
    tied = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4, bias=False))
    tied[1].weight = tied[0].weight
    tied[0].bias.requires_grad_(False)
    options = StateDictOptions(full_state_dict=True, ignore_frozen_params=True)
    set_model_state_dict(tied, {"0.weight": weight}, options=options)
    assert_same(tied[1].weight, weight, "tied weight")

    if importlib.util.find_spec("numpy") is not None:  # for the broadcast of objects
        # Only the keys of rank 0 count, and every rank reports or raises.
        given = {"weight": weight} if dist.get_rank() == 0 else {"bias": torch.ones(4)}
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True, strict=False)
        got = set_model_state_dict(model, dict(given), options=options).missing_keys
        assert got == ["bias"], f"silently wrong: the missing keys are {got} after a broadcast"
        strict = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        with refusal(RuntimeError, match="Missing key.*bias"):
            set_model_state_dict(torch.compile(model), dict(given), options=strict)
