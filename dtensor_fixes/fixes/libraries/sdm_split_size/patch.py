import functools
from collections.abc import Callable

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from dtensor_fixes.patching.effects import note_traced_effect
from fx_partition.chunks import split_size

SplitSize = Callable[[int, int, torch.device], int | torch.SymInt]


def with_one_chunk_shortcut(original: SplitSize) -> SplitSize:
    @functools.wraps(original)
    def balanced_size(num_items: int, item_bytes: int, device: torch.device) -> int | torch.SymInt:
        from sdm._memory import chunk_memory_limit

        if device.type == "cuda" and item_bytes != 0 and not torch.is_grad_enabled():
            if not has_static_value(num_items):
                note_traced_effect(
                    "sdm-split-size", "split_size", "no guard is put on a row count that fits in one chunk"
                )
            return split_size(num_items, torch.sym_max(chunk_memory_limit(device) // item_bytes, 1))
        return original(num_items, item_bytes, device)  # memory is not limited, so nothing is divided

    return balanced_size
