from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.fixes.speed.foreach_planning.patch import dispatch_by_element
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.handlers import going_on_as_usual


def split_before_dispatching(op_call: torch._ops.OpOverload, args: Any, kwargs: Any) -> object:  # type: ignore[return]
    if _goes_index_by_index(op_call) and (plain := _plain_indices(args, kwargs)):
        return _run_apart(op_call, args, kwargs, plain)


@going_on_as_usual
def dispatch_mixed_lists(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    if plain := _plain_indices(args, kwargs):
        return _run_apart(op, args, kwargs, plain)
    return dispatch_by_element(op, args, kwargs)


def _goes_index_by_index(op: torch._ops.OpOverload) -> bool:
    """A fused optimizer's op does so too, but unless it works in place it returns several lists."""
    return op._opname.startswith("_foreach_") or (op._opname.startswith("_fused_") and op._opname.endswith("_"))


def _plain_indices(args: Sequence[Any], kwargs: dict[str, Any]) -> list[int]:
    """Where no list has a DTensor. Nothing for a call that DTensor takes as it is, or that splitting cannot help."""
    if not isinstance(args[0], list) or set(map(type, args[0])) == {DTensor}:
        return []
    lists = [argument for argument in args if isinstance(argument, list) and argument]
    if len(set(map(len, lists))) != 1 or DTensor._op_dispatcher._allow_implicit_replication:
        return []
    if any(isinstance(argument, DTensor | list) for argument in kwargs.values()):
        return []
    if any(isinstance(argument, DTensor) for argument in args):
        return []  # It is an operand at every index.
    plain, are_all_scalars = [], True
    for index, operands in enumerate(zip(*lists)):
        if not any(isinstance(operand, DTensor) for operand in operands):
            plain.append(index)
            are_all_scalars &= all(operand.numel() == 1 for operand in operands if isinstance(operand, torch.Tensor))
    return [] if are_all_scalars else plain


def _run_apart(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: dict[str, Any], plain: list[int]) -> object:
    note_effect("mixed-lists", op, "the plain tensors get a call of their own")
    others = _other_indices(args, plain)
    # The DTensors go first, so that nothing has been written if they are refused.
    distributed_results = op(*_at_indices(args, others), **kwargs)
    plain_results = op(*_at_indices(args, plain), **kwargs)
    if plain_results is None:
        torch._C._increment_version(args[0])  # Autograd has not seen these calls, and must know of their writes.
        return None
    results = dict(zip([*others, *plain], [*distributed_results, *plain_results]))
    return [results[index] for index in range(len(results))]


def _other_indices(args: Sequence[Any], indices: list[int]) -> list[int]:
    return sorted(set(range(len(args[0]))).difference(indices))


def _at_indices(args: Sequence[Any], indices: list[int]) -> tuple[Any, ...]:
    selected = []
    for argument in args:
        if isinstance(argument, list) and argument:
            argument = [argument[index] for index in indices]
        selected.append(argument)
    return tuple(selected)
