from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.patching.effects import note_effect


def eye_out_handler(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    # The local kernel knows nothing of a shard's offset, so build all and copy a part.
    out = kwargs["out"]
    identity = torch.eye(*args, dtype=out.dtype, device=out._local_tensor.device)
    if identity.shape != out.shape:
        raise RuntimeError(
            f"{op} cannot resize a DTensor of shape {tuple(out.shape)} to "
            f"{tuple(identity.shape)}. Pass an out tensor of that shape."
        )
    note_effect("eye-out", op, f"the identity is built whole, and written to {out.placements}")
    mesh = out.device_mesh
    spec = DTensorSpec(mesh, (Replicate(),) * mesh.ndim, out._spec.tensor_meta)
    return out.copy_(DTensor(identity, spec, requires_grad=False))
