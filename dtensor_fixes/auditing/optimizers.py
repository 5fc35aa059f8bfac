"""Names the parameter that an op of an optimizer works on. The user's line would only say `optimizer.step()`."""

import inspect
from collections.abc import Sequence
from types import FrameType

import torch
from torch.optim import Optimizer

from dtensor_fixes.models import Models

# What optimizers call the parameter that they are at, and the list that a foreach op's other lists run parallel to.
_PARAMETER_VARIABLES = ("param", "p")
_LIST_VARIABLES = ("device_params", "grouped_params", "params")


def parameter_being_updated(tensors: Sequence[torch.Tensor]) -> str | None:
    """For an op on `tensors` that runs now. None outside an optimizer's step, or if the op is for no one parameter."""
    frames, frame = [], inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Optimizer):
        if not frame.f_globals.get("__name__", "").startswith("dtensor_fixes."):
            frames.append(frame)
        frame = frame.f_back
    if frame is None:
        return None
    optimizer = frame.f_locals["self"]
    owners, positions = {}, {}
    for group_number, group in enumerate(optimizer.param_groups):
        for position, parameter in enumerate(group["params"]):
            positions[id(parameter)] = f"param_groups[{group_number}]['params'][{position}]"
            for belonging in (parameter, parameter.grad, *optimizer.state.get(parameter, {}).values()):
                if isinstance(belonging, torch.Tensor):
                    owners[id(belonging)] = parameter

    candidates = list(tensors)
    for caller in [*frames, frame]:
        candidates += _parameters_in(caller, tensors)
    parameter = next((owners[id(candidate)] for candidate in candidates if id(candidate) in owners), None)
    if parameter is None:
        return None
    for _, parameters in Models().holding([parameter]):
        return next(named.names[0] for named in parameters if named.parameter is parameter)
    return positions[id(parameter)]


def _parameters_in(frame: FrameType, tensors: Sequence[torch.Tensor]) -> list[object]:
    """For an op on intermediate results, such as Adam's denominator, only the optimizer's variables tell."""
    variables = frame.f_locals
    parameters: list[object] = next(
        (variables[name] for name in _LIST_VARIABLES if isinstance(variables.get(name), list)), []
    )
    found = []
    for value in variables.values():
        if isinstance(value, list | tuple) and len(value) == len(parameters):
            found += [parameter for parameter, element in zip(parameters, value) if element is tensors[0]]
    return found + [variables.get(name) for name in _PARAMETER_VARIABLES]
