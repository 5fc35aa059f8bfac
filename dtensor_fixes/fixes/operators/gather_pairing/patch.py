from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def skip_shorter_index(
    next_iteration: Callable[[], None], op: Any, d: int, input_shape: torch.Size, index_shape: torch.Size
) -> None:
    # A shorter index would be cut at other rows than the input.
    if guard_or_true(index_shape[d] != input_shape[d]):
        note_if_sharded("gather-pairing", op, [d], "tensors of different lengths are not cut alike")
        next_iteration()


def skip_longer_source(
    next_iteration: Callable[[], None], op: Any, d: int, input_shape: torch.Size, args_schema: tuple[Any, ...]
) -> None:
    # A longer src would be cut at other rows than the input and the index.
    src_shape = args_schema[3].shape
    if guard_or_true(src_shape[d] != input_shape[d]):
        note_if_sharded("gather-pairing", op, [d], "tensors of different lengths are not cut alike")
        next_iteration()


def pairs_other_rows(plan: Plan, mesh_dim: int) -> bool:
    lengths = [spec.shape[dim] for spec in plan.used if (dim := sharded_dim(spec, mesh_dim)) is not None]
    return any(guard_or_true(length != lengths[0]) for length in lengths)
