import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.fixes.checkpoint.initial_state import dampens_momentum, has_known_initial_state, initial_state
from dtensor_fixes.patching.effects import note_effect


def create_state_without_a_step(optim: torch.optim.Optimizer) -> None:
    if has_known_initial_state(optim):
        _create_initial_state(optim)
        return


def step_without_a_trace(original: Callable[[], None], optim: torch.optim.Optimizer) -> None:
    note_effect("optimizer-dummy-step", type(optim).__name__, "the step that creates the state is not counted")
    with _uncounted_step(optim):
        original()


def _create_initial_state(optim: torch.optim.Optimizer) -> None:
    for group in optim.param_groups:
        for param in group["params"]:
            if param.requires_grad and (state := initial_state(optim, group, param)):
                optim.state[param] = state
    if optim.state:
        note_effect("optimizer-dummy-step", type(optim).__name__, "the state is created without a step")
    if any(dampens_momentum(optim, group) for group in optim.param_groups):
        optim.register_step_pre_hook(_DropUnusedMomentum())


class _DropUnusedMomentum:
    """Before SGD's first step, drops the dampened momentum buffers unless a checkpoint has filled them."""

    def __init__(self) -> None:
        self.is_first_step = True

    def __call__(self, optim: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if not self.is_first_step:
            return
        self.is_first_step = False
        params = []
        for group in optim.param_groups:
            if dampens_momentum(optim, group):
                params += [param for param in group["params"] if "momentum_buffer" in optim.state.get(param, ())]
        if all(_is_all_zeros(optim.state[param]["momentum_buffer"]) for param in params):
            for param in params:
                del optim.state[param]["momentum_buffer"]


def _is_all_zeros(tensor: torch.Tensor) -> bool:
    total = tensor.abs().sum()
    if isinstance(total, DTensor):
        total = total.full_tensor()
    return bool(total == 0)


@contextlib.contextmanager
def _uncounted_step(optim: torch.optim.Optimizer) -> Iterator[None]:
    # Some optimizers keep counts and running sums in the group.
    numbers_before = []
    for group in optim.param_groups:
        numbers = {name: value for name, value in group.items() if isinstance(value, int | float)}
        numbers_before.append(numbers)
        if "weight_decay" in numbers:
            group["weight_decay"] = 0.0  # Added to the gradient, it would reach the moments.
    try:
        yield
        for state in (*optim.state.values(), *optim.param_groups):
            _take_back_one_step(state)
    finally:
        for group, numbers in zip(optim.param_groups, numbers_before):
            group.update(numbers)


def _take_back_one_step(state: Any) -> None:
    step = state.get("step") if isinstance(state, dict) else None
    # An optimizer that only prepares itself on its first call has counted nothing.
    if isinstance(step, torch.Tensor):
        step.clamp_(min=1).sub_(1)
    elif isinstance(step, int | float) and step >= 1:
        state["step"] = step - 1
