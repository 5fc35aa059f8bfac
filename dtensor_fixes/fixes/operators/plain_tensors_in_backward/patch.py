"""Autograd gives a result its node only after DTensor has returned it. So the result is kept until the next op."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.plans import specs_in

# Of the ops that have been given a DTensor, such as "slicescatter" for the node SliceScatterBackward0.
_formulas_in_use: set[str] = set()
# By thread: the last result of one of these ops, or None while an op that has no plan is about to return one.
_last_results: dict[int, DTensor | None] = {}
_sequence_numbers: dict[int, int] = {}  # of their nodes


def note_use(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    _formulas_in_use.add(op._opname.replace("_", ""))
    _hook_last_result(threading.get_ident())
    _last_results[threading.get_ident()] = None
    return NotImplemented


def noting_use(handler: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(handler)
    def handle(op_call: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        note_use(op_call, args, kwargs)
        results = handler(op_call, args, kwargs)
        _keep(results[0])
        return results

    return handle


def mark_result(schema: OpSchema, sharding: OutputSharding) -> None:
    """A warm op comes back to Python only to wrap its results, and its plan is all that tells it from others."""
    specs_in(sharding.output_spec)[0].may_need_plain_tensors = True


def keep_marked_result(res: torch.Tensor, spec: DTensorSpec) -> object:  # type: ignore[return]
    if _formulas_in_use and (_last_results or hasattr(spec, "may_need_plain_tensors")):
        return _wrap_and_keep(res, spec)


def _wrap_and_keep(local: torch.Tensor, spec: DTensorSpec) -> DTensor:
    result, thread = DTensor(local, spec, requires_grad=local.requires_grad), threading.get_ident()
    # Indices have no node, and may be the second result of the op whose first is still waiting for its own.
    if local.dtype != torch.int64:
        is_awaited = _last_results.get(thread, False) is None
        _hook_last_result(thread)
        if is_awaited or hasattr(spec, "may_need_plain_tensors"):
            _keep(result)
    return result


def hook_last_results() -> None:
    if _last_results:
        _hook_finished_results()


def _hook_finished_results() -> None:
    for thread, result in list(_last_results.items()):
        # Another thread may be in the middle of its op.
        if thread == threading.get_ident() or getattr(result, "grad_fn", None) is not None:
            _hook_last_result(thread)


def _keep(result: object) -> None:
    if isinstance(result, DTensor) and torch.is_grad_enabled():
        _last_results[threading.get_ident()] = result
        _sequence_numbers[threading.get_ident()] = torch.autograd._get_sequence_nr() - 1


def _hook_last_result(thread: int) -> None:
    result, sequence_number = _last_results.pop(thread, None), _sequence_numbers.pop(thread, -1)
    node = getattr(result, "grad_fn", None)
    # An in-place op since then has put its node in front, with the tensor's earlier one as its first input.
    while node is not None and node._sequence_nr() > sequence_number and node.next_functions:
        node = node.next_functions[0][0]
    if node is None or _formula_of(node.__class__) not in _formulas_in_use:
        return
    was_allowed = False

    def allow(*gradients: object) -> None:
        nonlocal was_allowed
        if not torch.compiler.is_dynamo_compiling():  # compiled autograd cannot trace this
            note_effect("plain-tensors-in-backward", name, "plain tensors in this formula count as replicated")
            was_allowed = DTensor._op_dispatcher._allow_implicit_replication
            DTensor._op_dispatcher._allow_implicit_replication = True

    def restore(*gradients: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            DTensor._op_dispatcher._allow_implicit_replication = was_allowed

    name = node.name()
    node.register_prehook(allow)
    node.register_hook(restore)
    if _formula_of(node.__class__) == "prod":
        node.register_hook(_with_plain_nans)


def _with_plain_nans(gradients: tuple[Any, ...], incoming: object) -> tuple[Any, ...] | None:
    """For a plain tensor with no zero, prod divides its result by each factor, so one that is not finite gets a NaN.

    For a subclass it multiplies the other factors instead, which would hide that one.
    """
    if torch.compiler.is_dynamo_compiling():
        return None
    node = torch._C._current_autograd_node()
    if not isinstance(gradients[0], DTensor) or getattr(node._raw_saved_self, "unpack_hook", None):
        return None  # a checkpointed tensor cannot be unpacked again
    factors = node._saved_self
    return (gradients[0].masked_fill(~factors.isfinite() & (factors != 0).all(), torch.nan),)


@functools.lru_cache(maxsize=1024)
def _formula_of(node_class: type) -> str:
    is_built_in = not issubclass(node_class, torch.autograd.function.BackwardCFunction)
    return node_class.__name__.lower().partition("backward")[0] if is_built_in else ""
