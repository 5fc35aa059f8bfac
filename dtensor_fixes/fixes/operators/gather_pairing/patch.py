import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import TensorMeta

from dtensor_fixes.geometry import Integer, is_known
from dtensor_fixes.patching.record import aten
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.strategy_tables import strategy_tables


def sharding_equal_lengths(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        rows = strategy(op, args_schema, kwargs_schema)
        for row in rows:
            if _cuts_at_other_rows(row[1:], args_schema):
                note_if_sharded("gather-pairing", op, [row[1].dim], "tensors of different lengths are not cut alike")
        return [row for row in rows if not _cuts_at_other_rows(row[1:], args_schema)]

    return single_dim_strategy


def _cuts_at_other_rows(placements: Sequence[Any], args_schema: Sequence[object]) -> bool:
    """Tensors of different lengths cannot be sharded together, since their shards would not line up."""
    inputs = [each for each in args_schema if isinstance(each, TensorMeta)]
    return _differ([meta.shape[each.dim] for meta, each in zip(inputs, placements) if hasattr(each, "dim")])


def pairs_other_rows(plan: Plan, mesh_dim: int) -> bool:
    return _differ([spec.shape[dim] for spec in plan.used if (dim := sharded_dim(spec, mesh_dim)) is not None])


def _differ(lengths: list[Integer]) -> bool:
    return any(is_known(length != lengths[0]) for length in lengths)


def tables() -> list[Any]:
    return strategy_tables(aten("gather scatter_add scatter_add_"))
