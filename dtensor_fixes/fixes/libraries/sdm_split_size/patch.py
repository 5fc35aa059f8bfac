from typing import Any

from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true

from dtensor_fixes.patching.effects import note_traced_effect


def return_one_chunk(num_items: int, capacity: int) -> Any:
    # The divisions below give the same number, but as an expression that the
    # shape solver cannot reduce to num_items, so splitting by it would guard.
    if statically_known_true(num_items <= capacity):
        if not has_static_value(num_items):
            note_traced_effect("sdm-split-size", "split_size", "no guard is put on a row count that fits in one chunk")
        return max(num_items, 1)
