import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.fixes._plan_review import (
    RESHAPING_OPS,
    Plan,
    Propagate,
    plans_of,
    replanning,
    specs_in,
    with_input_specs,
)
from dtensor_fixes.fixes._strided_layout import split_factor_of


def treat_strided_as_sharded(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_with_strided_shards(self: Any, op_schema: OpSchema) -> OutputSharding:
        def ignores_stride(plan: Plan, mesh_dim: int) -> bool:
            if not any(isinstance(spec.placements[mesh_dim], _StridedShard) for spec in plan.used):
                return False
            # Reshapes make and unmake strided shards on purpose, a factory reads nothing of its input, and a
            # destination cannot be gathered first.
            if plan.name in RESHAPING_OPS or plan.name.startswith("new_") or plan.schema.op._schema.is_mutable:
                return False
            return not _mirrors(plan, _plan_for_plain_shards(functools.partial(propagate, self), plan), mesh_dim)

        return replanning(propagate, ignores_stride)(self, op_schema)

    return propagate_with_strided_shards


def _plan_for_plain_shards(propagate: Callable[[OpSchema], OutputSharding], plan: Plan) -> Plan:
    specs = specs_in(plan.schema.args_schema)
    for position, used in zip(plan.positions, plan.used):
        specs[position] = DTensorSpec(used.mesh, tuple(map(_plain, used.placements)), specs[position].tensor_meta)
    schema = with_input_specs(plan.schema, specs)
    return next(other for other in plans_of(schema, propagate(schema)) if other.positions == plan.positions)


def _mirrors(strided: Plan, plain: Plan, mesh_dim: int) -> bool:
    """Whether `strided` shards just what `plain` does over `mesh_dim`, and all of that with one split factor."""
    placements = [spec.placements[mesh_dim] for spec in strided.used + strided.outputs]
    factors = [split_factor_of(p) for p in placements if isinstance(p, (Shard, _StridedShard))]
    expected = [spec.placements[mesh_dim] for spec in plain.used + plain.outputs]
    return all(factor == factors[0] for factor in factors) and list(map(_plain, placements)) == expected


def _plain(placement: Placement) -> Placement:
    return Shard(placement.dim) if isinstance(placement, _StridedShard) else placement
