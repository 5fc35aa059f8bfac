from typing import cast

import torch
import torch.distributed.tensor._api as dtensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.patching.effects import note_effect


def eye_out_handler(op_call: torch._ops.OpOverload, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    # The local kernel knows nothing of a shard's offset, so build all and copy a part.
    out = cast(dtensor.DTensor, kwargs["out"])
    sizes = cast(tuple[int, ...], args)
    identity = torch.eye(*sizes, dtype=out.dtype, device=out._local_tensor.device)
    if identity.shape != out.shape:
        raise RuntimeError(
            f"{op_call} cannot resize a DTensor of shape {tuple(out.shape)} to "
            f"{tuple(identity.shape)}. Pass an out tensor of that shape."
        )
    note_effect("eye-out", op_call, f"the identity is built whole, and written to {out.placements}")
    mesh = out.device_mesh
    spec = DTensorSpec(mesh, (Replicate(),) * mesh.ndim, out._spec.tensor_meta)
    return out.copy_(dtensor.DTensor(identity, spec, requires_grad=False))
