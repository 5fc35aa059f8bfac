import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy

from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.filters import CandidateFilter, both_filters
from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim


def offering_no_empty_extrema(expand: Callable[..., OpStrategy]) -> Callable[..., OpStrategy]:
    @functools.wraps(expand)
    def expand_to_full_mesh_op_strategy(
        mesh: DeviceMesh,
        op_schema: OpSchema,
        single_mesh_dim_strategies: list[list[Any]],
        *,
        full_mesh_strategy_filter: CandidateFilter | None = None,
        **kwargs: Any,
    ) -> OpStrategy:
        if any(pending_reduction(row[0]) in ("max", "min") for row in single_mesh_dim_strategies):
            has_elements = functools.partial(_every_rank_has_elements, op_schema)
            full_mesh_strategy_filter = both_filters(full_mesh_strategy_filter, has_elements)
        return expand(
            mesh, op_schema, single_mesh_dim_strategies, full_mesh_strategy_filter=full_mesh_strategy_filter, **kwargs
        )

    return expand_to_full_mesh_op_strategy


def _every_rank_has_elements(op_schema: OpSchema, input_specs: list[DTensorSpec], output_specs: Any) -> bool:
    """Uneven sharding can leave a rank with an empty shard, which has no maximum or minimum."""
    result = output_specs[0] if isinstance(output_specs, tuple) else output_specs
    if result is None:
        return True
    source = input_specs[0]
    is_sound = not any(_reduces_empty_shard(source, result, mesh_dim) for mesh_dim in range(source.mesh.ndim))
    if not is_sound:
        note_dropped("empty-shard-extrema", op_schema.op, input_specs, "no rank takes the extremum of an empty shard")
    return is_sound


def takes_extremum_of_nothing(plan: Plan, mesh_dim: int) -> bool:
    return _reduces_empty_shard(plan.used[0], plan.outputs[0], mesh_dim)


def _reduces_empty_shard(source: DTensorSpec, result: DTensorSpec, mesh_dim: int) -> bool:
    dim = sharded_dim(source, mesh_dim)
    if dim is None or pending_reduction(result.placements[mesh_dim]) not in ("max", "min"):
        return False
    return has_empty_shard(source, dim)
