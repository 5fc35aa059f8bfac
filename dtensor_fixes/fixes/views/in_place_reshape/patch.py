from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from dtensor_fixes.sharding.effects import note_call


def reshape_in_place(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    tensor = args[0]
    view = getattr(torch.ops.aten, op._opname.removesuffix("_"))(*args, **kwargs)
    note_call("in-place-reshape", op, tensor, view, "the tensor takes on its new shape")
    tensor._local_tensor, tensor._spec = view._local_tensor, view._spec
    return return_and_correct_aliasing(op, args, kwargs, tensor)
