from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.unbacked import Size, is_undecided

_TYPICAL_SIZE = 8192


def copy_if_layout_is_undecided(original: bool, sizes: Sequence[Size], strides: Sequence[Size]) -> bool:
    return _layout_is_undecided(sizes, strides) or original


def estimate_strides(stride: Sequence[Any]) -> None:
    if any(map(free_unbacked_symbols, stride)):
        note_effect("unbacked-layouts-inductor", "torch.compile", "data-dependent strides are ordered by estimates")
    # Only the order is taken from these, for a buffer that may have any layout.
    stride = list(map(_at_typical_size, stride))


def _at_typical_size(stride: Any) -> Any:
    symbols = free_unbacked_symbols(stride)
    return stride.subs(dict.fromkeys(symbols, _TYPICAL_SIZE)) if symbols else stride


def _layout_is_undecided(sizes: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Whether only the data can tell if the matrices are stored by rows or by columns."""
    undecided = False
    for inner, outer in ((-1, -2), (-2, -1)):
        if is_undecided(strides[inner] == 1):
            undecided = True
            break
        if strides[inner] == 1:
            undecided = is_undecided(sizes[outer] == 1) or is_undecided(strides[outer] >= sizes[inner])
            break
    if undecided:
        note_effect(
            "unbacked-layouts-inductor", "aten.bmm", "an operand with a data-dependent layout is made contiguous"
        )
    return undecided
