import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OutputSharding

from dtensor_fixes.sharding.handlers import going_on_as_usual
from dtensor_fixes.sharding.list_plans import joined, local_tensors, plans_by_element, result_specs
from dtensor_fixes.sharding.tensor_kinds import kinds_of

_ndim_of = operator.attrgetter("ndim")
_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}


@going_on_as_usual
def dispatch_by_element(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Takes the shortest of three ways: no plan, a plan for each kind of element, or one for the whole lists."""
    # A tracer should record the very overload that was called.
    if _works_in_place(op) and not _are_we_tracing() and _lines_up(args, kwargs):
        # The function in `torch` reads long lists several times as fast as the overload does.
        # But it would take a tensor that is added for a number, and read it.
        _run_locally(op if op is torch.ops.aten._foreach_add_.Tensor else getattr(torch, op._opname), args, kwargs)
        return _finish_in_place(op, args, kwargs, args[0][0]._spec.mesh, is_on_mesh=True)

    dispatcher = DTensor._op_dispatcher
    plans = plans_by_element(op, args, kwargs)
    if plans is not None and not any(plan.needs_redistribute for plan in plans):
        kinds = kinds_of(args[0])
        if kinds and all(_has_this_rank(kind.mesh) for kind in set(kinds)):
            results = _run_locally(op, args, kwargs)
            if _works_in_place(op):
                return _finish_in_place(op, args, kwargs, kinds[0].mesh, is_on_mesh=True)
            return dispatcher.wrap(results, result_specs(plans))

    # From here on, as the dispatcher in C++ does for an op that has no handler.
    op_info = dispatcher.unwrap_to_op_info(op, args, kwargs)
    sharding = joined(op_info.schema, plans) if plans is not None else None
    if sharding is None:
        sharding = dispatcher._propagate_op_sharding_dispatch_slow_path(op, args, kwargs, op_info, True)
        if not isinstance(sharding, OutputSharding):
            return sharding  # The op has no plan, and this is its result.
    op_info.output_sharding = sharding
    results = dispatcher._dispatch_get_local_results_slow_path(op, args, op_info)
    if _works_in_place(op):
        return _finish_in_place(op, args, kwargs, op_info.compute_mesh, _has_this_rank(op_info.compute_mesh))
    return dispatcher.wrap(results, sharding.output_spec)


def _works_in_place(op: torch._ops.OpOverload) -> bool:
    return op._opname.endswith("_")


def _lines_up(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether each rank has the same elements of the tensors at each index, and the whole of each scalar."""
    kinds = kinds_of(args[0])
    if not kinds or any(kind.is_pending for kind in set(kinds)):
        return False
    meshes = {kind.mesh for kind in set(kinds)}
    if not all(map(_has_this_rank, meshes)):
        return False
    for argument in (*args[1:], *kwargs.values()):
        if isinstance(argument, torch.Tensor):
            if not _is_whole_scalar(argument, meshes):
                return False
        elif _is_list_of_tensors(argument) and kinds_of(argument) != kinds and not _are_plain_scalars(argument):
            return False
    return True


def _is_list_of_tensors(argument: object) -> bool:
    return isinstance(argument, list) and len(argument) > 0 and isinstance(argument[0], torch.Tensor)


def _are_plain_scalars(tensors: list[torch.Tensor]) -> bool:
    """Such as the step counts of a fused optimizer."""
    return _PLAIN_TYPES.issuperset(map(type, tensors)) and not any(map(_ndim_of, tensors))


def _is_whole_scalar(tensor: torch.Tensor, meshes: set[DeviceMesh]) -> bool:
    if isinstance(tensor, DTensor) and not (tensor._spec.is_replicated() and meshes == {tensor._spec.mesh}):
        return False
    return tensor.ndim == 0


def _has_this_rank(mesh: DeviceMesh) -> bool:
    return mesh.get_coordinate() is not None


def _run_locally(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return op(*map(_unwrap, args), **{name: _unwrap(argument) for name, argument in kwargs.items()})


def _unwrap(argument: Any) -> Any:
    if isinstance(argument, list):
        return local_tensors(argument)
    return argument._local_tensor if isinstance(argument, DTensor) else argument


def _finish_in_place(
    op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], mesh: DeviceMesh, is_on_mesh: bool
) -> object:
    """Every op that writes ends there, and whatever keeps track of writes relies on that."""
    if op is torch.ops.aten._foreach_copy_.default:
        torch._C._increment_version(args[0])  # Where stock refuses this op, autograd must not miss its write.
    tail = DTensor._op_dispatcher._dispatch_fast_path_python_tail
    return tail(op, args, kwargs, mesh, OutputSharding(None), None, is_on_mesh, True, False)
