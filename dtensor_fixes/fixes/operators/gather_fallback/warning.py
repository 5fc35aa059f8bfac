"""Tells the user of a gather that they did not ask for, since it can cost a job its memory."""

import math
import traceback
import warnings

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

_warned_of: set[torch._ops.OpOverload] = set()


def warn_of_gather(op: torch._ops.OpOverload, gathered: list[DTensorSpec]) -> None:
    # Torch tries out the steps of a decomposition on a mesh of one rank.
    gathered = [spec for spec in gathered if spec.mesh.size() > 1]
    if not gathered or op in _warned_of:
        return
    _warned_of.add(op)
    size = sum(math.prod(spec.shape) * spec.tensor_meta.dtype.itemsize for spec in gathered)
    file, line = _users_line()
    message = (
        f"{op} cannot run on DTensors with these placements, so {size} bytes are gathered on every rank, at "
        f"{file}:{line}. Redistribute its inputs yourself if that is intended. This is said once for each op."
    )
    warnings.warn_explicit(message, UserWarning, file, line)


def _users_line() -> tuple[str, int]:
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", __name__.partition(".")[0]):
            return frame.f_code.co_filename, line
    return "a backward pass", 0
