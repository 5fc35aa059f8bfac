from typing import Any

import torch
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.plans import replicated


def copy_identity(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DTensor:
    out = kwargs["out"]
    identity = torch.eye(*args, dtype=out.dtype, device=out._local_tensor.device)
    if identity.shape != out.shape:
        raise RuntimeError(
            f"{op} cannot resize a DTensor of shape {tuple(out.shape)} to {tuple(identity.shape)}. "
            "Pass an out tensor of that shape."
        )
    note_effect("eye-out", op, f"the identity is built whole, and written to {out.placements}")
    return out.copy_(DTensor(identity, replicated(out._spec), requires_grad=False))
