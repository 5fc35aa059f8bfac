from typing import cast

import torch
from torch.distributed.tensor._dtensor_spec import TensorMeta
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def index_is_as_long(d: int, gather_dim: int, input_shape: torch.Size, index_shape: torch.Size) -> bool:
    # A shorter index would be cut at other rows than the input.
    return d != gather_dim and guard_or_false(index_shape[d] == input_shape[d])


def source_is_as_long(
    d: int, scatter_dim: int, input_shape: torch.Size, index_shape: torch.Size, args_schema: tuple[object, ...]
) -> bool:
    # A longer src would be cut at other rows than the input and the index.
    return (
        d != scatter_dim
        and input_shape[d] == index_shape[d]
        and guard_or_false(cast(TensorMeta, args_schema[3]).shape[d] == input_shape[d])
    )


def note_shorter_index(
    op: torch._ops.OpOverload, d: int, gather_dim: int, input_shape: torch.Size, index_shape: torch.Size
) -> None:
    if d != gather_dim and guard_or_true(index_shape[d] != input_shape[d]):
        note_if_sharded("gather-pairing", op, [d], "tensors of different lengths are not cut alike")


def note_longer_source(
    op: torch._ops.OpOverload,
    d: int,
    scatter_dim: int,
    input_shape: torch.Size,
    index_shape: torch.Size,
    args_schema: tuple[TensorMeta, ...],
) -> None:
    if (
        d != scatter_dim
        and input_shape[d] == index_shape[d]
        and guard_or_true(args_schema[3].shape[d] != input_shape[d])
    ):
        note_if_sharded("gather-pairing", op, [d], "tensors of different lengths are not cut alike")


def pairs_other_rows(plan: Plan, mesh_dim: int) -> bool:
    lengths = [spec.shape[dim] for spec in plan.used if (dim := sharded_dim(spec, mesh_dim)) is not None]
    return any(guard_or_true(length != lengths[0]) for length in lengths)
