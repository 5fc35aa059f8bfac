"""The state that one of torch's optimizers gives a parameter before its first update, made without taking a step."""

import inspect
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_pre_hooks

# The modules of the optimizers whose `_init_group` creates all of their state, but for SGD's momentum buffer.
_LAZY_OPTIMIZERS = (
    "torch.optim._adafactor",
    "torch.optim._muon",
    "torch.optim.adadelta",
    "torch.optim.adam",
    "torch.optim.adamax",
    "torch.optim.asgd",
    "torch.optim.nadam",
    "torch.optim.radam",
    "torch.optim.rmsprop",
    "torch.optim.rprop",
    "torch.optim.sgd",
)


def has_known_initial_state(optim: torch.optim.Optimizer) -> bool:
    for name in ("step", "_init_group"):
        if getattr(getattr(type(optim), name, None), "__module__", None) not in _LAZY_OPTIMIZERS:
            return False
    # A hook may create the state in the optimizer's place, say in a narrower dtype.
    return not (optim._optimizer_step_pre_hooks or _global_optimizer_pre_hooks)


def initial_state(optim: torch.optim.Optimizer, group: dict[str, Any], param: torch.Tensor) -> dict[str, Any]:
    """Leaves the optimizer and the parameter as they are."""
    grad = param.detach().to(getattr(param, "grad_dtype", None) or param.dtype)
    if isinstance(optim, torch.optim.SGD):
        return {"momentum_buffer": torch.zeros_like(grad)} if group["momentum"] != 0 else {}

    # `_init_group` skips a parameter with no gradient, but does not read the gradient's values.
    stand_in = param.detach()
    if grad.dtype != param.dtype:
        stand_in.grad_dtype = grad.dtype
    stand_in.grad = grad
    # After the group, it takes the lists that it fills for the update.
    lists: list[list[Any]] = [[] for _ in inspect.signature(optim._init_group).parameters][1:]
    optim._init_group({**group, "params": [stand_in]}, *lists)
    return optim.state.pop(stand_in)


def dampens_momentum(optim: torch.optim.Optimizer, group: dict[str, Any]) -> bool:
    """SGD does not dampen its first gradient, so a buffer of zeros is then not the same as none."""
    return isinstance(optim, torch.optim.SGD) and group["momentum"] != 0 and group["dampening"] != 0
