"""Holds the plan for strided shards against the one that the same op has for plain shards."""

import dataclasses

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.sharding.plans import Plan, plans_of, specs_in, with_input_specs, with_placement, with_specs
from dtensor_fixes.sharding.strided_layout import along_dim, has_strided_shard, split_factor_of


def with_transposed_dims(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    source = schema.args_schema[0]
    if source.ndim < 2:
        return sharding
    placements = [
        along_dim(before, 1 - before.dim) if isinstance(before, _StridedShard) else after
        for before, after in zip(source.placements, sharding.output_spec.placements)
    ]
    result = DTensorSpec(source.mesh, tuple(placements), sharding.output_spec.tensor_meta)
    return dataclasses.replace(sharding, output_spec=result)


def with_results_relabelled(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """Where the rows may stay put and only their dimension has moved, a view stays a view."""
    if not schema.is_view_op() or sharding.use_val_from_redistribute_schema:
        return sharding
    for strided in plans_of(schema, sharding):
        results = strided.outputs
        for mesh_dim, placement in enumerate(strided.used[0].placements):
            if not isinstance(placement, _StridedShard):
                continue
            plain = _plan_for_plain_shards(strided)
            if plain.used[0].placements[mesh_dim] == Shard(placement.dim):
                dims = [result.placements[mesh_dim].dim for result in plain.outputs]
                moved = [along_dim(placement, dim) for dim in dims]
                results = [with_placement(result, mesh_dim, each) for result, each in zip(results, moved)]
        if [result.placements for result in results] != [result.placements for result in strided.outputs]:
            return dataclasses.replace(sharding, output_spec=with_specs(sharding.output_spec, results))
    return sharding


def ignores_strided_shard(plan: Plan, mesh_dim: int) -> bool:
    if plan.schema.is_out_variant_op():
        return False  # torch does not redistribute keyword arguments
    if _is_pointwise(plan.schema.op) or not has_strided_shard([spec.placements[mesh_dim] for spec in plan.used]):
        return False
    return not _mirrors(plan, _plan_for_plain_shards(plan), mesh_dim)


def _is_pointwise(op: torch._ops.OpOverload) -> bool:
    """That strategy knows strided shards, and serves the foreach ops of optimizers too."""
    strategy = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs.get(op)
    return torch.Tag.pointwise in op.tags or getattr(strategy, "__module__", "").endswith("._pointwise_ops")


def _plan_for_plain_shards(plan: Plan) -> Plan:
    specs = specs_in(plan.schema.args_schema)
    for position, used in zip(plan.positions, plan.used):
        specs[position] = DTensorSpec(used.mesh, tuple(map(_plain, used.placements)), specs[position].tensor_meta)
    schema, propagator = with_input_specs(plan.schema, specs), DTensor._op_dispatcher.sharding_propagator
    propagate = propagator.propagate_op_sharding_non_cached if _are_we_tracing() else propagator.propagate_op_sharding
    return next(other for other in plans_of(schema, propagate(schema)) if other.positions == plan.positions)


def _mirrors(strided: Plan, plain: Plan, mesh_dim: int) -> bool:
    """Whether `strided` shards just what `plain` does over `mesh_dim`, and all of that with one split factor."""
    placements = [spec.placements[mesh_dim] for spec in strided.used + strided.outputs]
    factors = [split_factor_of(p) for p in placements if isinstance(p, (Shard, _StridedShard))]
    expected = [spec.placements[mesh_dim] for spec in plain.used + plain.outputs]
    return all(factor == factors[0] for factor in factors) and list(map(_plain, placements)) == expected


def _plain(placement: Placement) -> Placement:
    return Shard(placement.dim) if isinstance(placement, _StridedShard) else placement
