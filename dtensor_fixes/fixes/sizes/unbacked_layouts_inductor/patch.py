from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.unbacked import Size, is_undecided

_TYPICAL_SIZE = 8192


def prefer_known_layouts(sizes: Sequence[Size], strides: Sequence[Size]) -> bool:
    # Known to be contiguous on one of the last two dims.
    for inner, outer in ((-1, -2), (-2, -1)):
        if any(map(is_undecided, [strides[inner] == 1, sizes[outer] == 1, strides[outer] >= sizes[inner]])):
            note_effect("unbacked-layouts-inductor", "aten.bmm", "a data-dependent layout is chosen without a guard")
        if guard_or_false(strides[inner] == 1) and (
            guard_or_false(sizes[outer] == 1) or guard_or_false(strides[outer] >= sizes[inner])
        ):
            return True
    return False


def take_stride_hints(stride: Sequence[Any]) -> None:
    if any(map(free_unbacked_symbols, stride)):
        note_effect("unbacked-layouts-inductor", "torch.compile", "data-dependent strides are ordered by estimates")
    # Only the order is taken from these, for a buffer that may have any layout.
    stride = V.graph.sizevars.optimization_hints(stride)


def estimate_strides(stride: Sequence[Any]) -> None:
    if any(map(free_unbacked_symbols, stride)):
        note_effect("unbacked-layouts-inductor", "torch.compile", "data-dependent strides are ordered by estimates")
    # Only the order is taken from these, for a buffer that may have any layout.
    stride = [sympy.sympify(x).subs(dict.fromkeys(free_unbacked_symbols(x), _TYPICAL_SIZE)) for x in stride]
