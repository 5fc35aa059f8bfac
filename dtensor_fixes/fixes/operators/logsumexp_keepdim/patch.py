import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.patching.record import aten
from dtensor_fixes.sharding.strategy_tables import strategy_tables


def reading_keepdim(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def logsumexp_single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        if len(args_schema) > 2:  # The dispatcher passes keepdim by position.
            kwargs_schema = {**kwargs_schema, "keepdim": args_schema[2]}
            if args_schema[2] and _renumbers_dims(args_schema[1], len(args_schema[0].shape)):
                note_effect("logsumexp-keepdim", op, "a sharded dimension keeps its number")
        return strategy(op, args_schema, kwargs_schema)

    return logsumexp_single_dim_strategy


def reading_keepdim_from_schema(strategy: Callable[[OpSchema], OpStrategy]) -> Callable[[OpSchema], OpStrategy]:
    @functools.wraps(strategy)
    def logsumexp_strategy(op_schema: OpSchema) -> OpStrategy:
        arguments = op_schema.args_schema
        if len(arguments) > 2:  # The dispatcher passes keepdim by position.
            op_schema = OpSchema(op_schema.op, arguments, {"keepdim": arguments[2]}, op_schema.schema_info)
            if arguments[2] and _renumbers_dims(arguments[1], arguments[0].ndim):
                note_effect("logsumexp-keepdim", op_schema.op, "a sharded dimension keeps its number")
        return strategy(op_schema)

    return logsumexp_strategy


def _renumbers_dims(dims: list[int], ndim: int) -> bool:
    """Whether dropping `dims` would move another dimension forward."""
    return bool(ndim and dims) and min(dim % ndim for dim in dims) < ndim - len(dims)


def tables() -> list[Any]:
    return strategy_tables(aten("logsumexp"))
