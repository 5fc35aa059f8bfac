from collections.abc import Callable

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Partial

from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim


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
    return dim is not None and has_empty_shard(source, dim)
