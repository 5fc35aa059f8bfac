from collections.abc import Callable

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, TupleStrategy
from torch.distributed.tensor.placement_types import Placement, Replicate, _StridedShard
from torch.fx.experimental.symbolic_shapes import guard_or_true

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.partials import is_masked
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def skip_misused_mask(
    next_iteration: Callable[[], None],
    op_schema: OpSchema,
    args_strategy: tuple[OpStrategy, ...],
    input_specs: list[DTensorSpec],
) -> None:
    if _misuses_mask(args_strategy, input_specs):
        note_dropped("mask-partial", op_schema.op, input_specs[:1], "a mask that would not fit is left out")
        next_iteration()


def _misuses_mask(args: tuple[OpStrategy, ...], specs: list[DTensorSpec]) -> bool:
    """Whether a candidate masks anything but the indices of a plainly cut table."""
    table = specs[0]
    for arg, spec in zip(args, specs):
        for mesh_dim, given in enumerate(arg.strategies[0].output_spec.placements):
            changes_mask = _changes_mask(given, spec.placements[mesh_dim])
            if changes_mask and not _holds_one_chunk(table, mesh_dim):
                return True
    return False


def follow_no_mask(
    op: torch._ops.OpOverload, tuple_strategy: TupleStrategy, follow_placements: list[Placement]
) -> None:
    # Converting an operand to a masked partial would take its values for indices.
    for child in tuple_strategy.children:
        for op_spec in child.strategies:
            for mesh_dim, placement in enumerate(op_spec.output_spec.placements):
                if _changes_mask(placement, follow_placements[mesh_dim]):
                    note_effect("mask-partial", op, f"a masked partial is reduced over mesh dimension {mesh_dim}")
                    follow_placements[mesh_dim] = Replicate()


def looks_up_in_scattered_rows(plan: Plan, mesh_dim: int) -> bool:
    return is_masked(plan.outputs[0].placements[mesh_dim]) and not _holds_one_chunk(plan.used[0], mesh_dim)


def masks_values(plan: Plan, mesh_dim: int) -> bool:
    pairs = zip(plan.given, plan.used)
    return any(_changes_mask(given.placements[mesh_dim], used.placements[mesh_dim]) for given, used in pairs)


def _changes_mask(before: Placement, after: Placement) -> bool:
    """Whether a tensor would gain a mask, or lose one without being reduced."""
    has_mask = is_masked(before) or is_masked(after)
    return has_mask and after.is_partial() and before != after


def _holds_one_chunk(table: DTensorSpec, mesh_dim: int) -> bool:
    """Whether a rank's rows are one plain chunk of the table, as the mask assumes."""
    dim = sharded_dim(table, mesh_dim)
    if dim is None:
        return False
    chunks = 1
    for other, ranks in enumerate(table.mesh.shape):
        if ranks > 1 and sharded_dim(table, other) == dim:
            if chunks > 1 or isinstance(table.placements[other], _StridedShard):
                return False
            chunks = ranks
    # A masked index becomes 0, so the last rank needs a row too.
    rows = table.shape[dim]
    chunk_size = (rows + chunks - 1) // chunks
    return guard_or_true(chunk_size * (chunks - 1) < rows)
