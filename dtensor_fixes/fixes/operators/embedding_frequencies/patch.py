import functools
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.record import aten
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.strategy_tables import strategy_tables


def counting_all_tokens(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        rows = strategy(op, args_schema, kwargs_schema)
        scale_grad_by_freq = args_schema[4]
        if scale_grad_by_freq:
            note_if_sharded("embedding-frequencies", op, range(len(args_schema[1].shape)), "the tokens are not sharded")
            # A token's frequency is that among all indices, which a shard of them does not tell.
            return [row for row in rows if row[2].is_replicate()]
        return rows

    return single_dim_strategy


def tables() -> list[Any]:
    return strategy_tables(aten("embedding_dense_backward"))


def counts_own_tokens(plan: Plan, mesh_dim: int) -> bool:
    _, tokens = plan.used
    is_split = sharded_dim(tokens, mesh_dim) is not None and tokens.mesh.size(mesh_dim) > 1
    return is_split and plan.argument("scale_grad_by_freq")
