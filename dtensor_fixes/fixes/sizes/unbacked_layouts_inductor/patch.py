import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import lowerings
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.unbacked import is_unbacked, is_undecided

_TYPICAL_SIZE = 8192


def with_settled_layouts(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def tuned_bmm(mat1: Any, mat2: Any, *args: Any, **kwargs: Any) -> Any:
        # With one row or one column, the product is lowered to pointwise ops, whatever the layouts are.
        if mat1.get_device().type == "cpu" and mat1.get_size()[1] != 1 and mat2.get_size()[2] != 1:
            left, right = V.graph.current_node.args[:2]
            mat1, mat2 = _settled(mat1, left.meta["val"]), _settled(mat2, right.meta["val"])
        return original(mat1, mat2, *args, **kwargs)

    return tuned_bmm


def ordering_by_estimates(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def same_ordered(sizes: Sequence[Any], stride: Sequence[Any]) -> Any:
        if any(map(free_unbacked_symbols, stride)):
            note_effect("unbacked-layouts-inductor", "torch.compile", "data-dependent strides are ordered by estimates")
        # Only the order is taken from these, for a buffer that may have any layout.
        return original(sizes, [_estimated_stride(each) for each in stride])

    return same_ordered


def _estimated_stride(stride: Any) -> Any:
    symbols = free_unbacked_symbols(stride)
    return stride.subs(dict.fromkeys(symbols, _TYPICAL_SIZE)) if symbols else stride


def lowering_tables() -> list[dict[Any, Any]]:
    return [lowerings]


def _settled(operand: Any, example: torch.Tensor) -> Any:
    if not is_unbacked(example) or _has_fixed_layout(operand) or not _layout_is_undecided(example):
        return operand
    note_effect("unbacked-layouts-inductor", "aten.bmm", "an operand with a data-dependent layout is made contiguous")
    return ir.ExternKernel.require_contiguous(operand)


def _has_fixed_layout(operand: Any) -> bool:
    if not ir.is_storage_and_layout(operand):
        return False
    return not isinstance(ir.as_storage_and_layout(operand, freeze=False)[1], ir.FlexibleLayout)


def _layout_is_undecided(matrices: torch.Tensor) -> bool:
    """Whether only the data can tell if the matrices are stored by rows or by columns."""
    for inner, outer in ((-1, -2), (-2, -1)):
        if is_undecided(matrices.stride(inner) == 1):
            return True
        if matrices.stride(inner) == 1:
            conditions = matrices.size(outer) == 1, matrices.stride(outer) >= matrices.size(inner)
            return any(map(is_undecided, conditions))
    return False
