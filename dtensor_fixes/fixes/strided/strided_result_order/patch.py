import dataclasses
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Shard, _StridedShard

from dtensor_fixes.sharding.plans import Plan, local_schema, plans_of, specs_in, with_input_specs, with_specs
from dtensor_fixes.sharding.strided_layout import split_factor_of

# The mesh dimensions that cut one tensor dimension, and the split factor on each of them.
MeshDims = tuple[int, ...]
Orders = dict[MeshDims, tuple[int, ...]]


def with_cut_order_kept(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    planned = local_schema(schema, sharding)
    used, results = specs_in(planned.args_schema), specs_in(sharding.output_spec)
    plans = list(plans_of(schema, sharding))
    for element, plan in enumerate(plans):
        orders = _kept_orders(plan)
        if orders is None:
            continue
        for position in plan.positions:
            used[position] = _in_order(used[position], orders)
        # A foreach op has a plan for each result.
        own = slice(None) if len(plans) == 1 else slice(element, element + 1)
        results[own] = [_in_order(result, orders) for result in results[own]]
    return dataclasses.replace(
        sharding,
        output_spec=with_specs(sharding.output_spec, results),
        redistribute_schema=with_input_specs(planned, used) if sharding.needs_redistribute else None,
    )


def pairs_two_orders(plan: Plan, mesh_dim: int) -> bool:
    """Nothing moves between two orders, since they are equal. The rows of one would be paired with other rows."""
    return any(spec.placements[mesh_dim].is_shard() for spec in plan.used) and _kept_orders(plan) is None


def compare_gathered(op: Any, args: Any, kwargs: Any) -> object:
    """`equal` returns no tensor, and so has no plan to review."""
    if not all(hasattr(tensor, "placements") for tensor in args) or args[0].placements != args[1].placements:
        return NotImplemented
    first, second = ([split_factor_of(placement) for placement in tensor.placements] for tensor in args)
    return NotImplemented if first == second else op(*(tensor.full_tensor() for tensor in args))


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
