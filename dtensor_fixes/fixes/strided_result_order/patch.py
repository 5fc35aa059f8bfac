import dataclasses
import functools
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Shard, _StridedShard

from dtensor_fixes.fixes._plan_review import Plan, Propagate, plans_of, specs_in, with_input_specs, with_specs
from dtensor_fixes.fixes._strided_layout import has_interleaved_cut, has_strided_shard, mesh_cuts, split_factor_of

# The mesh dimensions that cut one tensor dimension, and the split factor on each of them.
MeshDims = tuple[int, ...]
Orders = dict[MeshDims, tuple[int, ...]]


def keep_cut_order(propagate: Propagate) -> Propagate:
    @functools.wraps(propagate)
    def propagate_with_cut_order(self: Any, op_schema: OpSchema) -> OutputSharding:
        sharding, given = propagate(self, op_schema), specs_in(op_schema.args_schema)
        if not any(has_strided_shard(spec.placements) for spec in given) or any(map(_is_interleaved, given)):
            return sharding
        planned = sharding.redistribute_schema if sharding.needs_redistribute else None
        used, results = specs_in(planned.args_schema if planned else given), specs_in(sharding.output_spec)
        plans = list(plans_of(op_schema, sharding))
        for element, plan in enumerate(plans):
            orders = _kept_orders(plan)
            if orders is None:
                continue
            for position in plan.positions:
                used[position] = _in_order(used[position], orders)
            for index, result in enumerate(results):
                if len(plans) == 1 or index == element:  # a foreach op has a plan for each result
                    results[index] = _in_order(result, orders)
        return dataclasses.replace(
            sharding,
            output_spec=with_specs(sharding.output_spec, results),
            redistribute_schema=planned and with_input_specs(planned, used),
        )

    return propagate_with_cut_order


def _kept_orders(plan: Plan) -> Orders | None:
    """The orders of the inputs whose rows stay put. None if they disagree, since no single order is then true."""
    orders: Orders = {}
    for given, used in zip(plan.given, plan.used):
        for dim, mesh_dims in _cutting_mesh_dims(given).items():
            if _cutting_mesh_dims(used).get(dim) == mesh_dims:
                factors = tuple(split_factor_of(given.placements[mesh_dim]) for mesh_dim in mesh_dims)
                if orders.setdefault(mesh_dims, factors) != factors:
                    return None
    return orders


def _in_order(spec: DTensorSpec, orders: Orders) -> DTensorSpec:
    """`spec` with these orders. A dimension that other mesh dimensions cut is cut from left to right."""
    placements = list(spec.placements)
    for dim, mesh_dims in _cutting_mesh_dims(spec).items():
        for mesh_dim, factor in zip(mesh_dims, orders.get(mesh_dims, [1] * len(mesh_dims))):
            placements[mesh_dim] = Shard(dim) if factor == 1 else _StridedShard(dim, split_factor=factor)
    return DTensorSpec(spec.mesh, tuple(placements), spec.tensor_meta)


def _cutting_mesh_dims(spec: DTensorSpec) -> dict[int, MeshDims]:
    dims = [getattr(placement, "dim", None) for placement in spec.placements]
    return {dim: tuple(n for n, other in enumerate(dims) if other == dim) for dim in dims if dim is not None}


def _is_interleaved(spec: DTensorSpec) -> bool:
    return has_interleaved_cut(mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim))
