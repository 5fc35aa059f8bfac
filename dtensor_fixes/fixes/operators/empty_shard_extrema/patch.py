from collections.abc import Callable

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Partial, _StridedShard
from torch.fx.experimental.symbolic_shapes import guard_or_false

from dtensor_fixes.geometry import Cut, shard_size
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.strided_layout import mesh_cuts, split_factor_of


def skip_empty_extremum(
    next_iteration: Callable[[], None],
    op_schema: OpSchema,
    input_specs: list[DTensorSpec],
    spec_list: list[DTensorSpec | None],
) -> None:
    # Uneven sharding can leave a rank with an empty shard, which has no max or min.
    if spec_list[0] is not None and _reduces_any_empty_shard(input_specs[0], spec_list[0]):
        note_dropped("empty-shard-extrema", op_schema.op, input_specs, "no rank takes the extremum of an empty shard")
        next_iteration()


def _reduces_any_empty_shard(source: DTensorSpec, result: DTensorSpec) -> bool:
    return any(_reduces_empty_shard(source, result, mesh_dim) for mesh_dim in range(result.mesh.ndim))


def takes_extremum_of_nothing(plan: Plan, mesh_dim: int) -> bool:
    return _reduces_empty_shard(plan.used[0], plan.outputs[0], mesh_dim)


def _reduces_empty_shard(source: DTensorSpec, result: DTensorSpec, mesh_dim: int) -> bool:
    placement = result.placements[mesh_dim]
    if not isinstance(placement, Partial) or placement.reduce_op not in ("max", "min"):
        return False
    dim = sharded_dim(source, mesh_dim)
    return dim is not None and _leaves_a_rank_empty(source, dim)


def _leaves_a_rank_empty(spec: DTensorSpec, dim: int) -> bool:
    """Guards on just this of a symbolic size, so that all ranks compile again when the answer changes."""
    sizes = [spec.shape[dim]]
    for cut in mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)[dim]:
        ranks, factor = spec.mesh.size(cut.mesh_dim), split_factor_of(cut.placement)
        shard_sizes = []
        for size in sizes:
            group = (size + factor - 1) // factor
            full_chunk = (group + ranks - 1) // ranks
            last_chunk = group - full_chunk * (ranks - 1)
            if guard_or_false(last_chunk <= 0):
                return True
            if isinstance(cut.placement, _StridedShard):
                shard_sizes += [shard_size(size, [Cut(ranks, rank, factor)]) for rank in range(ranks)]
            else:
                shard_sizes += [full_chunk, last_chunk]
        sizes = shard_sizes
    return False
