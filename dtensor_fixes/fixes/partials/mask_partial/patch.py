import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, TupleStrategy
from torch.distributed.tensor.placement_types import Placement, Replicate, _StridedShard

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.filters import CandidateFilter, both_filters
from dtensor_fixes.sharding.partials import is_masked
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim


def masking_only_indices(expand: Callable[..., OpStrategy]) -> Callable[..., OpStrategy]:
    @functools.wraps(expand)
    def expand_to_full_mesh_op_strategy(
        mesh: DeviceMesh,
        op_schema: OpSchema,
        single_mesh_dim_strategies: list[list[Any]],
        *,
        full_mesh_strategy_filter: CandidateFilter | None = None,
        **kwargs: Any,
    ) -> OpStrategy:
        given = [each for strategy in op_schema.args_strategy for each in strategy.strategies[0].output_spec.placements]
        if any(map(is_masked, [*given, *(row[0] for row in single_mesh_dim_strategies)])):
            masks_soundly = functools.partial(_masks_only_for_one_chunk, op_schema)
            full_mesh_strategy_filter = both_filters(full_mesh_strategy_filter, masks_soundly)
        return expand(
            mesh, op_schema, single_mesh_dim_strategies, full_mesh_strategy_filter=full_mesh_strategy_filter, **kwargs
        )

    return expand_to_full_mesh_op_strategy


def _masks_only_for_one_chunk(op_schema: OpSchema, input_specs: list[DTensorSpec], output_specs: Any) -> bool:
    """An operand is masked as the indices into the first one, so that must be a table with one plain cut."""
    for strategy, used in zip(op_schema.args_strategy, input_specs):
        given = strategy.strategies[0].output_spec
        for mesh_dim, (before, after) in enumerate(zip(given.placements, used.placements)):
            if _changes_mask(before, after) and not _holds_one_chunk(input_specs[0], mesh_dim):
                note_dropped("mask-partial", op_schema.op, input_specs[:1], "a mask that would not fit is left out")
                return False
    return True


def following_no_mask(derive: Callable[..., Sequence[Placement]]) -> Callable[..., Sequence[Placement]]:
    @functools.wraps(derive)
    def derive_follow_placements(op: torch._ops.OpOverload, tuple_strategy: TupleStrategy) -> Sequence[Placement]:
        follow_placements = derive(op, tuple_strategy)
        specs = [each.output_spec for child in tuple_strategy.children for each in child.strategies]
        for mesh_dim, followed in enumerate(follow_placements):
            # Converting an operand to a masked partial would take its values for indices.
            if any(_changes_mask(spec.placements[mesh_dim], followed) for spec in specs):
                note_effect("mask-partial", op, f"a masked partial is reduced over mesh dimension {mesh_dim}")
                follow_placements = [*follow_placements[:mesh_dim], Replicate(), *follow_placements[mesh_dim + 1 :]]
        return follow_placements

    return derive_follow_placements


def looks_up_in_scattered_rows(plan: Plan, mesh_dim: int) -> bool:
    return is_masked(plan.outputs[0].placements[mesh_dim]) and not _holds_one_chunk(plan.used[0], mesh_dim)


def masks_values(plan: Plan, mesh_dim: int) -> bool:
    pairs = zip(plan.given, plan.used)
    return any(_changes_mask(given.placements[mesh_dim], used.placements[mesh_dim]) for given, used in pairs)


def _changes_mask(before: Placement, after: Placement) -> bool:
    """Whether a tensor would be converted to a masked partial, or from one to another Partial."""
    return before != after and (is_masked(after) or (is_masked(before) and after.is_partial()))


def _holds_one_chunk(table: DTensorSpec, mesh_dim: int) -> bool:
    """Whether a rank's rows are the chunk that its coordinate on `mesh_dim` selects, as the mask assumes."""
    dim = sharded_dim(table, mesh_dim)
    if dim is None:
        return False
    cuts = [
        placement
        for ranks, placement in zip(table.mesh.shape, table.placements)
        if getattr(placement, "dim", None) == dim and ranks > 1
    ]
    if len(cuts) > 1 or any(isinstance(cut, _StridedShard) for cut in cuts):
        return False
    # A masked index becomes 0, and a rank with no rows has no row 0.
    return not has_empty_shard(table, dim)
