"""Plans a foreach or fused op once for each kind of element, and not for each list.

The elements at one index are of the same kind as those at another if their specs are equal. A model with 700 weights
has about ten kinds, so a list of any length and order is made of plans that are known already.
"""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.sharding.plans import local_schema, with_args
from dtensor_fixes.sharding.tensor_kinds import kind_of_spec, kinds_of

_local_tensor_of = operator.attrgetter("_local_tensor")
_NUMBER_TYPES = (bool, int, float, complex, torch.SymInt, torch.SymFloat)


def plans_by_element(
    op: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[OutputSharding] | None:
    """For each index, the plan of the op on lists of one element. None if the lists must be planned as a whole."""
    dispatcher = DTensor._op_dispatcher
    lists = [argument for argument in args if _is_filled_list(argument)]
    if len(set(map(len, lists))) != 1 or not _is_filled_list(args[0]):
        return None
    mesh = next((tensor._spec.mesh for tensor in args[0] if isinstance(tensor, DTensor)), None)
    if mesh is None:
        return None
    try:
        known, kinds = _known_plans_and_kinds(op, mesh, args, kwargs)
        plans = list(map(known.get, kinds))
    except TypeError:
        return None  # A symbolic size or number cannot be hashed.
    if all(plans):
        return plans  # type: ignore[return-value]
    schema = dispatcher.unwrap_to_op_info(op, args, kwargs).schema
    for index, kind in enumerate(kinds):
        if kind not in known:
            known[kind] = _plan_element(schema, index)
        if known[kind] is None:
            return None
    return [known[kind] for kind in kinds]


def joined(schema: OpSchema, plans: list[OutputSharding]) -> OutputSharding | None:
    """The plan for the whole lists. None if the elements need a tensor that they share in different placements."""
    args = []
    for position, argument in enumerate(schema.args_schema):
        if _is_filled_list(argument) and isinstance(argument[0], DTensorSpec):
            argument = [
                plan.redistribute_schema.args_schema[position][0] if plan.needs_redistribute else spec
                for spec, plan in zip(argument, plans)
            ]
        elif isinstance(argument, DTensorSpec):
            wanted = {local_schema(schema, plan).args_schema[position] for plan in plans}
            if len(wanted) > 1:
                return None
            [argument] = wanted
        args.append(argument)
    return OutputSharding(result_specs(plans), with_args(schema, tuple(args)), needs_redistribute=True)


def result_specs(plans: list[OutputSharding]) -> tuple[DTensorSpec, ...] | None:
    if plans[0].output_spec is None:
        return None  # The op works in place.
    return tuple(plan.output_spec[0] for plan in plans)


def local_tensors(tensors: Sequence[Any]) -> Sequence[Any]:
    types = set(map(type, tensors))
    if types == {DTensor}:
        return list(map(_local_tensor_of, tensors))
    if not any(issubclass(cls, DTensor) for cls in types):
        return tensors
    return [tensor._local_tensor if isinstance(tensor, DTensor) else tensor for tensor in tensors]


def kept_with_plans(name: str) -> dict[Any, Any]:
    """A table that goes when DTensor's cache of plans is cleared or made anew."""
    return vars(DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding).setdefault(name, {})


def _is_filled_list(argument: object) -> bool:
    """A fused optimizer passes an empty list for a state that it does not keep."""
    return isinstance(argument, (list, tuple)) and len(argument) > 0


def _known_plans_and_kinds(
    op: torch._ops.OpOverload, mesh: DeviceMesh, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[Hashable, Any], list[Hashable]]:
    dispatcher = DTensor._op_dispatcher
    propagator = dispatcher.sharding_propagator
    single_dim_infos = getattr(propagator, "op_to_schema_info_for_single_dim_strategy", {})
    info = propagator.op_to_schema_info.get(op) or single_dim_infos.get(op)
    # A plain tensor is planned as replicated over the mesh of the first DTensor, or else refused.
    shared: list[Hashable] = [op, mesh, dispatcher._allow_implicit_replication]
    columns: list[list[Any]] = []
    for position, argument in enumerate(args):
        is_static = info is None or position >= info.static_argnum
        if not _is_filled_list(argument):
            shared.append(_kind_of(argument, is_static))
        else:
            columns.append(kinds_of(argument) or [_kind_of(element, is_static) for element in argument])
    for name, argument in kwargs.items():
        shared.append((name, _kind_of(argument, info is None or name in (info.static_kwargkey or ()))))
    return kept_with_plans("plans_by_kind").setdefault(tuple(shared), {}), list(zip(*columns))


def _kind_of(argument: Any, is_static: bool) -> Any:
    if isinstance(argument, DTensor):
        return kind_of_spec(argument._spec)
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.dtype
    if isinstance(argument, list):
        return ()
    # The type of a number can change the dtype of the result. Its value, such as a learning rate, is new in each step.
    if isinstance(argument, _NUMBER_TYPES) and not is_static:
        return type(argument)
    return type(argument), argument


def _plan_element(schema: OpSchema, index: int) -> OutputSharding | None:
    args = tuple([argument[index]] if _is_filled_list(argument) else argument for argument in schema.args_schema)
    try:
        plan = DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding_non_cached(with_args(schema, args))
    except Exception:
        return None  # Planning the whole lists fails in the same way, and the dispatcher knows what to do then.
    if isinstance(plan.output_spec, DTensorSpec):
        return None  # It comes from a decomposition, which has taken a list of one result for that result.
    # What goes beyond a redistribution is made for the positions in these short lists.
    if plan.use_val_from_redistribute_schema or hasattr(plan.redistribute_schema, "actions"):
        return None
    return plan
