import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding

from dtensor_fixes.geometry import divides, is_known
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.plans import local_schema

Arrange = Callable[[torch.Tensor, DTensorSpec], torch.Tensor]
Action = Callable[[OpInfo, OpSchema, Sequence[Any]], None]

_ALIGNMENT_IN_BYTES = 16


def restoring_attention_layout(schema: OpSchema, sharding: OutputSharding) -> Action | None:
    """Flash and cuDNN attention lay out their results like these inputs, and a later view counts on that."""
    if "efficient" in schema.op._opname:
        return _arranging(schema, sharding, {"attn_bias": _with_aligned_rows})
    names = ("query", "key", "value") if schema.op._opname.endswith("_backward") else ("query",)
    return _arranging(schema, sharding, dict.fromkeys(names, _with_reported_order_of_heads))


def restoring_dense_layout(schema: OpSchema, sharding: OutputSharding) -> Action | None:
    names = ("input", "grad_output", "self", "mat2", "scale_a", "scale_b")
    return _arranging(schema, sharding, dict.fromkeys(names, _dense_in_reported_order))


def restoring_aligned_rows(schema: OpSchema, sharding: OutputSharding) -> Action | None:
    return _arranging(schema, sharding, dict.fromkeys(("self", "mat2"), _aligned_by_rows_or_columns))


def _arranging(schema: OpSchema, sharding: OutputSharding, by_name: dict[str, Arrange]) -> Action | None:
    """None if the plan moves none of these inputs, so that a warm call stays as fast as it is."""
    moved = {}
    pairs = zip(schema.args_schema, local_schema(schema, sharding).args_schema)
    for position, (given, used) in enumerate(pairs):
        name = schema.op._schema.arguments[position].name
        if name in by_name and given is not None and given.placements != used.placements:
            moved[position] = by_name[name]
    if not moved:
        return None

    def lay_out(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
        local_args = list(op_info.local_args)
        for position, arrange in moved.items():
            local_args[position] = arrange(local_args[position], op_info.flat_args_schema[position])
        op_info.local_args = tuple(local_args)

    return lay_out


def _reported_order(spec: DTensorSpec, dims: range) -> list[int]:
    """From the outermost in memory."""

    def compare(first: int, second: int) -> int:
        return -1 if is_known(spec.stride[first] > spec.stride[second]) else 0

    return sorted(dims, key=functools.cmp_to_key(compare))


def _dense_in_order(local: torch.Tensor, order: list[int]) -> torch.Tensor:
    if local.permute(order).is_contiguous():
        return local
    note_effect("kernel-layouts", "a redistributed input", "it is copied into the order that its DTensor reports")
    return local.permute(order).contiguous().permute([order.index(dim) for dim in range(local.ndim)])


def _dense_in_reported_order(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    return _dense_in_order(local, _reported_order(spec, range(spec.ndim)))


def _with_reported_order_of_heads(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    """The features stay innermost, also if another dimension has been expanded and has a stride of 0."""
    return _dense_in_order(local, [*_reported_order(spec, range(spec.ndim - 1)), spec.ndim - 1])


def _has_aligned_rows(local: torch.Tensor) -> bool:
    *outer, innermost = local.stride()
    return is_known(innermost == 1) and all(divides(_ALIGNMENT_IN_BYTES, step * local.itemsize) for step in outer)


def _with_aligned_rows(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    if _has_aligned_rows(local):
        return local
    note_effect("kernel-layouts", "a redistributed input", "its rows are padded")
    columns, multiple = local.size(-1), _ALIGNMENT_IN_BYTES // local.itemsize
    padded = local.new_empty((*local.shape[:-1], (columns + multiple - 1) // multiple * multiple))
    return padded.narrow(-1, 0, columns).copy_(local)


def _aligned_by_rows_or_columns(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
    if _has_aligned_rows(local) or _has_aligned_rows(local.mT):
        return local
    # Some forms of the product take only the order that the caller has chosen.
    if is_known(spec.stride[-2] < spec.stride[-1]):
        return _with_aligned_rows(local.mT, spec).mT
    return _with_aligned_rows(local, spec)
