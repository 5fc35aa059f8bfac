import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.fixes.operators.gather_fallback.rehearsal import rehearse
from dtensor_fixes.fixes.operators.gather_fallback.warning import warn_of_gather
from dtensor_fixes.sharding.plans import (
    replicated,
    replicated_spec_of,
    specs_in,
    starting_from,
    with_input_specs,
    with_placement,
)
from dtensor_fixes.sharding.refusals import guard_collectives, plan_where_stock_refuses
from dtensor_fixes.sharding.strategies import has_users_strategy
from dtensor_fixes.sharding.strides import laid_out_as_reported
from dtensor_fixes.sharding.writes import written_tensors

# What the strategies of views raise for a placement that they cannot carry over.
_REFUSALS = (AssertionError, KeyError, RuntimeError, ValueError)


def plan_with_fewer_shards(propagate: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    """For a view whose strategy refuses a placement. It needs a plan, by which writes find their way back."""
    try:
        return propagate(schema)
    except _REFUSALS as error:
        given = specs_in(schema.args_schema)
        is_refused = not isinstance(error, NotImplementedError) and not all(spec.is_replicated() for spec in given)
        if not is_refused or not _is_covered(schema.op):
            raise
    planned = with_input_specs(schema, [replicated(spec) for spec in given])
    sharding = propagate(planned)  # raises if the call itself is at fault
    for mesh_dim in reversed(range(given[0].mesh.ndim)):
        fewer = with_input_specs(schema, [with_placement(spec, mesh_dim, Replicate()) for spec in given])
        with contextlib.suppress(*_REFUSALS):  # then another mesh dimension is in the way
            planned, sharding = fewer, propagate(fewer)
            break
    warn_of_gather(schema.op, given[:1])
    plan_where_stock_refuses("gather-fallback")
    return starting_from(planned, sharding)


def run_replicated(op: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any]) -> object:
    tensors = {id(leaf): leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, DTensor)}
    meshes = {tensor.device_mesh for tensor in tensors.values()}
    if not _is_covered(op) or op._schema._is_view_op() or len(meshes) != 1:
        return NotImplemented
    if op is torch.ops.aten.copy_.default:
        return NotImplemented  # it is how the result would be written back
    [mesh], written = meshes, written_tensors(op, args, kwargs)
    # An op returns the tensors that it says it writes to, and a plain one cannot be returned as a DTensor.
    returns_written = op._schema.is_mutable and op._schema.returns
    if returns_written and not all(isinstance(tensor, DTensor) for tensor in written):
        return NotImplemented
    written = [tensor for tensor in written if isinstance(tensor, DTensor)]
    if mesh.get_coordinate() is None:
        return _results_outside_mesh(op, args, kwargs, mesh, written)
    if not all(tensor._spec.is_replicated() for tensor in tensors.values()):
        rehearse(op, args, kwargs)

    whole = dict(zip(tensors, _gather(op, list(tensors.values()))))
    # A tensor that is written to changes through DTensor's copy_, and so keeps its placements and reaches its base.
    whole.update({id(tensor): whole[id(tensor)].clone() for tensor in written if tensor._spec.is_replicated()})
    local_args, local_kwargs = tree_map_only(DTensor, lambda tensor: whole[id(tensor)], (args, kwargs))
    results = op(*local_args, **local_kwargs)
    if any(whole[id(tensor)].shape != tensor.shape for tensor in written):
        raise RuntimeError(
            f"gather-fallback: {op} cannot resize a DTensor. Pass an out tensor that has the shape of the result."
        )
    warn_of_gather(op, [tensor._spec for tensor in tensors.values() if not tensor._spec.is_replicated()])
    destinations = {id(whole[id(tensor)]): tensor for tensor in written}
    for tensor in written:
        tensor.copy_(DTensor(whole[id(tensor)], replicated_spec_of(whole[id(tensor)], mesh), requires_grad=False))
    if op._schema.is_mutable and any(id(result) in destinations for result in tree_leaves(results)):
        return tree_map_only(torch.Tensor, lambda result: destinations[id(result)], results)
    return _wrap(results, results, mesh)


def _wrap(local_results: Any, whole_results: Any, mesh: DeviceMesh) -> object:
    specs = tree_map_only(torch.Tensor, lambda result: replicated_spec_of(result, mesh), whole_results)
    return DTensor._op_dispatcher.wrap(local_results, specs)


def _results_outside_mesh(
    op: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any], mesh: DeviceMesh, written: list[DTensor]
) -> object:
    """As for any op, such a rank has empty local tensors. It cannot know a shape that depends on the data."""
    if written and op._schema.is_mutable:
        return NotImplemented if len(op._schema.returns) != len(written) else _one_or_all(written)
    results = tree_leaves(rehearsed := rehearse(op, args, kwargs))
    if not all(isinstance(result, torch.Tensor) and not result._has_symbolic_sizes_strides for result in results):
        return NotImplemented
    empty = tree_map_only(torch.Tensor, lambda fake: torch.zeros(0 if fake.ndim else (), dtype=fake.dtype), rehearsed)
    return _wrap(empty, rehearsed, mesh)


def _one_or_all(tensors: list[DTensor]) -> object:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _is_covered(op: torch._ops.OpOverload) -> bool:
    """Ranks would draw different random numbers, and a change of metadata in place cannot be made on a copy."""
    is_excluded = torch.Tag.inplace_view in op.tags or torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace == "aten" and not is_excluded and "sparse" not in op._opname and not has_users_strategy(op)


def _gather(op: torch._ops.OpOverload, tensors: list[DTensor]) -> list[torch.Tensor]:
    """As the dispatcher would for a plan, so that debug modes and ExplicitRedistributionContext see it."""
    specs, local_tensors = tuple(tensor._spec for tensor in tensors), tuple(tensor._local_tensor for tensor in tensors)
    op_info = OpInfo(specs[0].mesh, OpSchema(op, specs, {}), list(specs), local_tensors, {})
    planned = guard_collectives("gather-fallback", op_info, OpSchema(op, tuple(map(replicated, specs)), {}))
    DTensor._op_dispatcher.redistribute_local_args(op_info, planned, False)
    # Some ops go by the strides: slogdet factors the transpose of a contiguous matrix, and its gradient counts on that.
    return list(map(laid_out_as_reported, op_info.local_args, specs))
