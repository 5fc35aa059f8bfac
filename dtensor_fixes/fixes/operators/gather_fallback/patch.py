import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Replicate
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.fixes.operators.gather_fallback.warning import warn_of_gather
from dtensor_fixes.sharding.plans import (
    replicated,
    replicated_spec_of,
    specs_in,
    starting_from,
    with_input_specs,
    with_placement,
)
from dtensor_fixes.sharding.strategies import has_users_strategy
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
    return starting_from(planned, sharding)


def run_replicated(op: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any], error: RuntimeError) -> object:
    tensors = {id(each): each for each in tree_leaves((args, kwargs)) if isinstance(each, DTensor)}
    meshes, written = {tensor.device_mesh for tensor in tensors.values()}, written_tensors(op, args, kwargs)
    if not _is_covered(op) or op._schema._is_view_op() or not _could_not_plan(error) or len(meshes) != 1:
        return NotImplemented
    [mesh] = meshes
    if mesh.get_coordinate() is None or not all(isinstance(each, DTensor) for each in written):
        return NotImplemented

    def distributed(result: torch.Tensor) -> DTensor:
        return DTensor(result, replicated_spec_of(result, mesh), requires_grad=False)

    whole = {key: _whole_of(tensor) for key, tensor in tensors.items()}
    # A tensor that is written to changes through DTensor's copy_, and so keeps its placements and reaches its base.
    whole.update({id(each): whole[id(each)].clone() for each in written if each._spec.is_replicated()})
    local_args, local_kwargs = tree_map_only(DTensor, lambda tensor: whole[id(tensor)], (args, kwargs))
    results = op(*local_args, **local_kwargs)
    if any(whole[id(each)].shape != each.shape for each in written):
        raise RuntimeError(f"{op} cannot resize a DTensor. Pass an out tensor that has the shape of the result.")
    warn_of_gather(op, [tensor._spec for tensor in tensors.values() if not tensor._spec.is_replicated()])
    destinations = {id(whole[id(each)]): each.copy_(distributed(whole[id(each)])) for each in written}
    return tree_map_only(
        torch.Tensor, lambda each: destinations[id(each)] if id(each) in destinations else distributed(each), results
    )


def _is_covered(op: torch._ops.OpOverload) -> bool:
    """Ranks would draw different random numbers, and a change of metadata in place cannot be made on a copy."""
    is_excluded = torch.Tag.inplace_view in op.tags or torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace == "aten" and not is_excluded and "sparse" not in op._opname and not has_users_strategy(op)


def _could_not_plan(error: RuntimeError) -> bool:
    """A call that is at fault itself then fails on the replicated inputs, on every rank and with eager's message."""
    if isinstance(error, NotImplementedError):
        return "does not have a sharding strategy" in str(error)
    return "Sharding propagation failed" in str(error)


def _whole_of(tensor: DTensor) -> torch.Tensor:
    whole = tensor._local_tensor
    if not tensor._spec.is_replicated():
        whole = redistribute_local_tensor(whole, tensor._spec, replicated(tensor._spec))
    # Some ops go by the strides: slogdet factors the transpose of a contiguous matrix, and its gradient counts on that.
    if whole.stride() != tensor.stride() and 0 not in tensor.stride():
        whole = whole.new_empty_strided(tensor.shape, tensor.stride()).copy_(whole)
    return whole
