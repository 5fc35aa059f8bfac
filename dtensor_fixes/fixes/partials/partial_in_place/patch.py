import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Replicate
from torch.utils._pytree import tree_unflatten

from dtensor_fixes.sharding.partials import IDEMPOTENT_REDUCTIONS, on_first_rank, pending_reduction
from dtensor_fixes.sharding.plans import Plan, specs_in, with_placement

RedistributeArgs = Callable[[OpInfo, OpSchema, bool], None]


def fills_terms(plan: Plan, mesh_dim: int) -> bool:
    return pending_reduction(plan.used[0].placements[mesh_dim]) not in (None, *IDEMPOTENT_REDUCTIONS)


def reduces_own_tensor(plan: Plan, mesh_dim: int) -> bool:
    """For a release that, unlike later ones, does not refuse an in-place op which reduces its own tensor."""
    given, used = plan.given[0].placements[mesh_dim], plan.used[0].placements[mesh_dim]
    return plan.schema.is_inplace_op() and given.is_partial() and not used.is_partial()


def write_back(redistribute_args: RedistributeArgs) -> RedistributeArgs:
    """The dispatcher runs an in-place op on the reduced copy of a Partial tensor, and then drops that copy."""

    @functools.wraps(redistribute_args)
    def redistribute_and_write_back(op_info: OpInfo, suggested_input_schema: OpSchema, *args: Any) -> None:
        op, originals = suggested_input_schema.op, op_info.local_args
        reduced = _reduced_destinations(op_info, suggested_input_schema) if op._schema.is_mutable else {}
        if reduced and op is torch.ops.aten.fill_.Scalar:  # it reads nothing, so nothing has to be reduced
            op_info.local_args = (torch.empty_like(originals[0]), *originals[1:])
        else:
            redistribute_args(op_info, suggested_input_schema, *args)
        if not reduced:
            return
        # On copies, because the dispatcher is about to run the op too, and that updates the other destinations.
        results = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in op_info.local_args]
        tree = op_info.args_tree_spec
        op(*(tree_unflatten(results, tree) if tree else results), **op_info.local_kwargs)
        for position, (given, used) in reduced.items():
            originals[position].copy_(_as_terms(results[position], used, given))

    return redistribute_and_write_back


def _reduced_destinations(op_info: OpInfo, planned: OpSchema) -> dict[int, tuple[DTensorSpec, DTensorSpec]]:
    """The given and the planned spec of each Partial tensor that the op writes to a copy of, by position."""
    if not planned.is_inplace_op():
        return {}
    given = op_info.flat_args_schema
    output_spec = op_info.output_sharding.output_spec
    if isinstance(output_spec, DTensorSpec) and output_spec.placements != specs_in(given)[0].placements:
        return {}  # the dispatcher deals with a change of placements
    tree = op_info.args_tree_spec
    destinations = specs_in(tree_unflatten(given, tree)[0] if tree else given[0])
    return {
        position: (spec, used)
        for position, (spec, used) in enumerate(zip(destinations, specs_in(planned.args_schema)))
        if any(before.is_partial() and before != after for before, after in zip(spec.placements, used.placements))
    }


def _as_terms(local: torch.Tensor, current: DTensorSpec, target: DTensorSpec) -> torch.Tensor:
    """Redistributes to `target`, whichever reductions it has pending: torch only knows how to split some."""
    pairs = enumerate(zip(current.placements, target.placements))
    to_split = [mesh_dim for mesh_dim, (before, after) in pairs if after.is_partial() and before != after]
    whole = functools.reduce(lambda spec, mesh_dim: with_placement(spec, mesh_dim, Replicate()), to_split, target)
    if current.placements != whole.placements:
        local = redistribute_local_tensor(local, current, whole)
    for mesh_dim in to_split:
        placement = target.placements[mesh_dim]
        reduction = pending_reduction(placement)
        if reduction in ("sum", "bxor", "product"):
            local = on_first_rank(local, target.mesh, mesh_dim, elsewhere=int(reduction == "product"))
        elif reduction and reduction.endswith("-norm"):
            local = placement._partition_value(local, target.mesh, mesh_dim)
    return local
