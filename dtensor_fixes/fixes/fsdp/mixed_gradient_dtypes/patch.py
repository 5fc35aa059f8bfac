import math
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def lacks_a_common_dtype(original: bool, reduce_dtype: torch.dtype | None) -> bool:
    return original and reduce_dtype is None


def copy_in_any_dtypes(
    original: Any, unsharded_grads: list[torch.Tensor], reduce_scatter_input: torch.Tensor, world_size: int
) -> None:
    if len({grad.dtype for grad in unsharded_grads}) == 1:
        original()
    else:
        note_effect("mixed-gradient-dtypes", "backward", "gradients of several dtypes are reduced together")
        _chunk_cat_mixed_dtypes(unsharded_grads, world_size, out=reduce_scatter_input)


def _chunk_cat_mixed_dtypes(grads: list[torch.Tensor], world_size: int, out: torch.Tensor) -> None:
    # chunk_cat takes one dtype. Widening bf16 matrices to suit an fp32 norm
    # weight would copy nearly the whole group, so the largest gradient decides.
    bulk_dtype = max(grads, key=torch.numel).dtype
    torch.ops.fsdp.chunk_cat([grad.to(bulk_dtype) for grad in grads], dim=0, num_chunks=world_size, out=out)
    # The others may have been rounded on the way, and are written again.
    offset = 0
    for grad in grads:
        shard_numel = math.ceil(grad.size(0) / world_size) * math.prod(grad.shape[1:])
        if grad.dtype != bulk_dtype and shard_numel > 0:
            out.narrow(1, offset, shard_numel).copy_(torch._chunk_cat([grad], 0, world_size))
        offset += shard_numel
