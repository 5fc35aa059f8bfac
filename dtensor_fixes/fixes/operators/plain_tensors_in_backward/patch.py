import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.effects import note_effect

# Of the ops that have been given a DTensor, such as "slicescatter" for the node SliceScatterBackward0.
_formulas_in_use: set[str] = set()


def note_use(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    _formulas_in_use.add(op._opname.replace("_", ""))
    return NotImplemented


def noting_use(handler: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(handler)
    def handle(op_call: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        note_use(op_call, args, kwargs)
        return handler(op_call, args, kwargs)

    return handle


def replicating_in_formulas(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    def _engine_run_backward(t_outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not _formulas_in_use or _replicates_implicitly():
            return run_backward(t_outputs, *args, **kwargs)
        with contextlib.ExitStack() as hooks:
            for node in _nodes_behind(t_outputs):
                if _formula_of(node.__class__) in _formulas_in_use:
                    hooks.enter_context(node.register_prehook(functools.partial(_set_implicit_replication, True)))
                    hooks.enter_context(node.register_hook(functools.partial(_set_implicit_replication, False)))
                    if _formula_of(node.__class__) == "prod":
                        hooks.enter_context(node.register_hook(_with_plain_nans))
            return run_backward(t_outputs, *args, **kwargs)

    return _engine_run_backward


def _replicates_implicitly() -> bool:
    return DTensor._op_dispatcher._allow_implicit_replication


def _set_implicit_replication(is_allowed: bool, *gradients: object) -> None:
    if is_allowed and (node := torch._C._current_autograd_node()) is not None:
        note_effect("plain-tensors-in-backward", node.name(), "plain tensors in this formula count as replicated")
    DTensor._op_dispatcher._allow_implicit_replication = is_allowed


def _with_plain_nans(gradients: tuple[Any, ...], incoming: object) -> tuple[Any, ...] | None:
    """For a plain tensor with no zero, prod divides its result by each factor, so one that is not finite gets a NaN.

    For a subclass it multiplies the other factors instead, which would hide that one.
    """
    node = torch._C._current_autograd_node()
    if not isinstance(gradients[0], DTensor) or getattr(node._raw_saved_self, "unpack_hook", None):
        return None  # a checkpointed tensor cannot be unpacked again
    factors = node._saved_self
    return (gradients[0].masked_fill(~factors.isfinite() & (factors != 0).all(), torch.nan),)


@functools.lru_cache(maxsize=1024)
def _formula_of(node_class: type) -> str:
    is_built_in = not issubclass(node_class, torch.autograd.function.BackwardCFunction)
    return node_class.__name__.lower().partition("backward")[0] if is_built_in else ""


def _nodes_behind(outputs: Sequence[Any]) -> Iterator[Any]:
    """Each output is a tensor or a `GradientEdge`."""
    pending = [each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in outputs]
    seen = {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += [following for following, _ in node.next_functions]
