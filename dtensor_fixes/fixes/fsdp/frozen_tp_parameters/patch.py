import torch

from dtensor_fixes.patching.effects import note_effect


def keep_requires_grad(replicated_param: torch.nn.Parameter, param: torch.nn.Parameter) -> None:
    if not param.requires_grad:
        note_effect("frozen-tp-parameters", "parallelize_module", "a frozen parameter stays frozen")
    replicated_param.requires_grad_(param.requires_grad)


def as_frozen_as_param(original: torch.nn.Parameter, param: torch.nn.Parameter) -> torch.nn.Parameter:
    return _as_frozen_as(param, original)


def as_frozen_as_weight(original: torch.nn.Parameter, module: torch.nn.Linear) -> torch.nn.Parameter:
    return _as_frozen_as(module.weight, original)


def as_frozen_as_bias(original: torch.nn.Parameter, module: torch.nn.Linear) -> torch.nn.Parameter:
    return _as_frozen_as(module.bias, original)


def _as_frozen_as(old: torch.nn.Parameter, new: torch.nn.Parameter) -> torch.nn.Parameter:
    if not old.requires_grad:
        note_effect("frozen-tp-parameters", "parallelize_module", "a frozen parameter stays frozen")
        new.requires_grad_(False)
    return new
