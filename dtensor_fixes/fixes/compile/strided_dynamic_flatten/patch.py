from typing import Any

import torch
from torch.distributed.tensor.placement_types import Shard
from torch.types import IntLikeType

from dtensor_fixes.patching.effects import note_effect


def specialize_split_factor(self: Any, p: Shard, input_start_idx: int, local_tensor_shapes: list[int]) -> None:
    # A placement holds an int, so the sizes that multiply to the split
    # factor become static. The sharded dimension is left alone.
    local_tensor_shapes = list(local_tensor_shapes)
    for dim in range(input_start_idx, p.dim):
        if isinstance(local_tensor_shapes[dim], torch.SymInt):
            note_effect(
                "strided-dynamic-flatten", "flatten", f"dimension {dim} is made static, as the split factor of {p!r}"
            )
        # Called for its guard, which makes the global size a constant
        # in every shape that is derived from it.
        _specialize_if_backed(self.global_input_shape[dim])
        local_tensor_shapes[dim] = _specialize_if_backed(local_tensor_shapes[dim])


def _specialize_if_backed(size: IntLikeType) -> IntLikeType:
    from torch.fx.experimental.symbolic_shapes import guard_int, has_free_unbacked_symbols

    if isinstance(size, torch.SymInt) and not has_free_unbacked_symbols(size):
        return guard_int(size)
    return size
