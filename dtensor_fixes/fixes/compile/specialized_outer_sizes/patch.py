from collections.abc import Callable
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from dtensor_fixes.patching.effects import note_effect


def compare_without_guard(
    a: Any, tensor_attrs: list[str], outer_metadata: Any, metadata_fn: Callable[..., Any]
) -> None:
    # A DTensor's symbolic sizes have already been counted as outputs of the graph.
    # The guard below could specialize them, which would make that count wrong.
    if tensor_attrs == ["_local_tensor"]:
        same = sym_eq(outer_metadata, tuple(metadata_fn(a._local_tensor)))
        if not statically_known_true(same):
            if not isinstance(same, bool):
                note_effect("specialized-outer-sizes", "torch.compile", "precaution: a global size stays symbolic")
            return None
