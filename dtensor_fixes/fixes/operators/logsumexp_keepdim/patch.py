import dataclasses
from typing import Any

from torch.distributed.tensor._op_schema import OpSchema, RuntimeSchemaInfo

from dtensor_fixes.sharding.effects import note_if_sharded


def keep_dim_by_position(op: Any, args_schema: tuple[Any, ...]) -> None:
    keep_dim = len(args_schema) > 2 and bool(args_schema[2])
    if keep_dim:
        note_if_sharded("logsumexp-keepdim", op, _dims_kept_in_place(*args_schema[:2]), "a dimension keeps its number")


def keep_dim_by_position_in_schema(op_schema: OpSchema, args_schema: tuple[Any, ...]) -> None:
    keep_dim = len(args_schema) > 2 and bool(args_schema[2])
    if keep_dim:
        note_if_sharded(
            "logsumexp-keepdim", op_schema.op, _dims_kept_in_place(*args_schema[:2]), "a dimension keeps its number"
        )


def without_keywords(op: Any, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    return dataclasses.replace(info, static_kwargkey=None)


def _dims_kept_in_place(tensor: Any, dims: list[int]) -> set[int]:
    """Those that would move forward if `dims` were dropped."""
    ndim = len(tensor.shape)
    reduced = {dim % ndim for dim in dims} if ndim else set()
    return set(range(min(reduced, default=ndim), ndim)) - reduced
