import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy

from dtensor_fixes.patching.record import aten
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.strategy_tables import strategy_tables

_EFFECT = "a sharded dimension keeps its number"


def reading_keepdim(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def logsumexp_single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        if len(args_schema) > 2:  # The dispatcher passes keepdim by position.
            kwargs_schema = {**kwargs_schema, "keepdim": args_schema[2]}
            note_if_sharded("logsumexp-keepdim", op, _dims_kept_in_place(*args_schema), _EFFECT)
        return strategy(op, args_schema, kwargs_schema)

    return logsumexp_single_dim_strategy


def reading_keepdim_from_schema(strategy: Callable[[OpSchema], OpStrategy]) -> Callable[[OpSchema], OpStrategy]:
    @functools.wraps(strategy)
    def logsumexp_strategy(op_schema: OpSchema) -> OpStrategy:
        arguments = op_schema.args_schema
        if len(arguments) > 2:  # The dispatcher passes keepdim by position.
            op_schema = OpSchema(op_schema.op, arguments, {"keepdim": arguments[2]}, op_schema.schema_info)
            note_if_sharded("logsumexp-keepdim", op_schema.op, _dims_kept_in_place(*arguments), _EFFECT)
        return strategy(op_schema)

    return logsumexp_strategy


def _dims_kept_in_place(tensor: Any, dims: list[int], keepdim: bool) -> set[int]:
    """Those that would move forward if `dims` were dropped."""
    ndim = len(tensor.shape)
    reduced = {dim % ndim for dim in dims} if keepdim and ndim else set()
    return set(range(min(reduced, default=ndim), ndim)) - reduced


def tables() -> list[Any]:
    return strategy_tables(aten("logsumexp"))
