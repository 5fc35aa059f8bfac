"""A strategy here is a list of placements: those of the results, which start with the queries', then the inputs'."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.refusals import plan_where_stock_refuses

_GRAD_INPUT_MASK = 10


def _placement_of_bias(shape: Sequence[Any], of_queries: Any) -> Any:
    """The bias broadcasts to (batch, heads, queries, keys). `of_queries` is a shard, or a placeholder for one."""
    dim = of_queries.dim - 4 + len(shape)
    if dim < 0 or is_known(shape[dim] == 1):
        return Replicate()
    return type(of_queries)(dim)


def add_cudnn_bias(attn_bias_strategy: Any, all_replicate: list[Any], single_mesh_dim_strategies: list[Any]) -> None:
    for placements in single_mesh_dim_strategies:
        if len(placements) < len(all_replicate):
            plan_where_stock_refuses("attention-bias")
            placements.append(_placement_of_bias(attn_bias_strategy.shape, placements[0]))


def broadcast_bias_in_backward(op_schema: OpSchema, has_attn_bias: bool, single_mesh_dim_strategies: list[Any]) -> None:
    if has_attn_bias:
        for placements in single_mesh_dim_strategies[1:]:
            # The bias follows three results and eight inputs.
            placements[11] = _placement_of_bias(op_schema.args_schema[8].shape, placements[0])


def broadcast_short_bias(
    op: torch._ops.OpOverload, args_schema: Any, num_heads_dim_sharding: list[Any], batch_dim_sharding: list[Any]
) -> None:
    if args_schema[3] is not None and len(args_schema[3].shape) < 4:
        note_if_sharded("attention-bias", op, (0, 1), "the mask is lined up from the right")
        for placements in (num_heads_dim_sharding, batch_dim_sharding):
            placements[-1] = _placement_of_bias(args_schema[3].shape, placements[0])


def broadcast_short_bias_in_backward(
    args_schema: Any, philox_placements: list[Any], num_heads_dim_sharding: list[Any], batch_dim_sharding: list[Any]
) -> None:
    if args_schema[8] is not None and len(args_schema[8].shape) < 4:
        for placements in (num_heads_dim_sharding, batch_dim_sharding):
            # The bias follows three results, six inputs and the seeds.
            placements[9 + len(philox_placements)] = _placement_of_bias(args_schema[8].shape, placements[0])


def keep_sequence_whole(has_attn_bias: bool, single_mesh_dim_strategies: list[Any]) -> None:
    # The strategy for context parallelism has no place for a bias, which ring attention refuses anyway.
    if has_attn_bias:
        plan_where_stock_refuses("attention-bias")
        del single_mesh_dim_strategies[0]


def keep_sequence_whole_in_backward(
    has_attn_bias: bool, num_heads_dim_sharding: list[Any], single_mesh_dim_strategies: list[Any]
) -> None:
    # The placement that was meant for the last strategy has gone into that for the heads a second time.
    if has_attn_bias:
        del num_heads_dim_sharding[8], single_mesh_dim_strategies[-1]


def omit_unwanted_bias_gradient(op_schema: OpSchema, single_mesh_dim_strategies: list[Any]) -> None:
    if not op_schema.args_schema[_GRAD_INPUT_MASK][3]:
        for placements in single_mesh_dim_strategies:
            placements[3] = None


def omit_unwanted_bias_gradient_in_single_dim(
    args_schema: Any, num_heads_dim_sharding: list[Any], batch_dim_sharding: list[Any]
) -> None:
    if not args_schema[_GRAD_INPUT_MASK][3]:
        num_heads_dim_sharding[3] = batch_dim_sharding[3] = None
