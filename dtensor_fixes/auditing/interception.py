"""Hands every DTensor op, and every redistribution, to the audit of the thread that runs it.

A `TorchDispatchMode` would also see every plain op. That slows them, sends composite ops down other paths, and keeps
`torch.compile` from compiling. So this answers torch's lookup of a `register_torch_dispatch` rule for `DTensor`, which
every release makes before it dispatches, whether in Python or in C++.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo.eval_frame
from torch._library.simple_registry import GenericTorchDispatchRuleHolder
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._redistribute import Redistribute
from torch.utils._pytree import tree_leaves

from dtensor_fixes.auditing.auditor import Auditor
from dtensor_fixes.auditing.calls import Call, Redistribution
from dtensor_fixes.auditing.pieces import local_of
from dtensor_fixes.auditing.result import AuditResult, NotChecked, Outcome, listeners
from dtensor_fixes.patching.locations import remember_forward_line, user_location

_COMPILED = "it is compiled; set TORCH_COMPILE_DISABLE=1 to audit its ops eagerly"
_COPY = torch.ops.aten._to_copy.default
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")

# The audits under way, from the outermost, each with the thread that began it.
_audits: list[tuple[int, Auditor]] = []
_hooks = contextlib.ExitStack()
_lock = threading.Lock()


class _ThisThread(threading.local):
    # Ops that DTensor or the audit runs on behalf of another op are not the user's.
    is_inside_op = False


_this_thread = _ThisThread()


@contextlib.contextmanager
def auditing(max_bytes: int, timeout: float) -> Iterator[AuditResult]:
    result, thread = AuditResult(), threading.get_ident()
    enclosing = next((auditor for owner, auditor in reversed(_audits) if owner == thread), None)

    def report(outcome: Outcome) -> None:
        if isinstance(outcome, NotChecked) and outcome in result._not_checked:
            return
        result._add(outcome)
        for listener in [enclosing.report] if enclosing else listeners:
            listener(outcome)

    entry = thread, Auditor(max_bytes, timeout, report)
    with _lock:
        if not _audits:
            _install_hooks()
        _audits.append(entry)
    try:
        yield result
    finally:
        with _lock:
            _audits.remove(entry)
            if not _audits:
                _hooks.close()


def _install_hooks() -> None:
    find_rule, apply = GenericTorchDispatchRuleHolder.find, Redistribute.apply
    callback_from_stance = torch._dynamo.eval_frame._callback_from_stance

    def find(holder: Any, tensor_class: type) -> Any:
        is_ours = issubclass(tensor_class, DTensor) and not _this_thread.is_inside_op
        return _dispatch if is_ours else find_rule(holder, tensor_class)

    def redistribute(tensor: DTensor, *args: Any) -> DTensor:
        if torch.compiler.is_compiling() or _this_thread.is_inside_op:
            return apply(tensor, *args)
        return _redistribute(apply, tensor, args)

    def enter_compiled(callback: Any) -> Any:
        chosen = callback_from_stance(callback)
        if chosen is not None and not torch._dynamo.config.disable and _audits:
            _audits[-1][1].report(NotChecked("torch.compile", user_location(), _COMPILED))
        return chosen

    _hooks.callback(setattr, GenericTorchDispatchRuleHolder, "find", find_rule)
    GenericTorchDispatchRuleHolder.find = find
    _hooks.callback(delattr, Redistribute, "apply")  # It is inherited.
    Redistribute.apply = staticmethod(redistribute)
    _hooks.callback(setattr, torch._dynamo.eval_frame, "_callback_from_stance", callback_from_stance)
    torch._dynamo.eval_frame._callback_from_stance = enter_compiled


@torch._disable_dynamo
def _dispatch(_: type, op: torch._ops.OpOverload, types: Any, args: Any, kwargs: dict[str, Any] | None) -> Any:
    if not isinstance(op, torch._ops.OpOverload):
        return NotImplemented  # A higher-order op; the ops inside it come here by themselves.
    call = Call(op, args, kwargs or {})
    remember_forward_line(op)
    return _audited(call, call.run)


@torch._disable_dynamo
def _redistribute(apply: Callable[..., DTensor], tensor: DTensor, args: tuple[Any, ...]) -> DTensor:
    """A redistribution should change no value, but for the casts that it is asked for."""
    _, placements, _, *casts = args
    dtypes = tuple(each for each in tree_leaves(casts) if isinstance(each, torch.dtype))
    # Older releases pass the forward and the backward dtype, and newer ones a dict.
    wanted = casts[0]["out_dtype"] if casts and isinstance(casts[0], dict) else next(iter(casts), None)
    backward = Redistribution(tensor.placements, dtypes, backward_of=tuple(placements))

    @torch._disable_dynamo
    def after_backward(results: tuple[Any, ...], grads: tuple[Any, ...]) -> None:
        if isinstance(results[0], DTensor) and isinstance(grads[0], DTensor) and not _this_thread.is_inside_op:
            _audited(Call(_COPY, grads[:1], {"dtype": results[0].dtype}, backward), lambda: results[0])

    call = Call(_COPY, (tensor,), {"dtype": wanted or tensor.dtype}, Redistribution(tuple(placements), dtypes))
    result = _audited(call, lambda: apply(tensor, *args))
    if result.grad_fn is not None:
        remember_forward_line(call.name)
        result.grad_fn.register_hook(after_backward)
    return result


def _audited(call: Call, execute: Callable[[], Any]) -> Any:
    auditor = _auditor_for(call)
    _this_thread.is_inside_op = True
    try:
        return execute() if auditor is None else auditor.run(call, execute)
    finally:
        _this_thread.is_inside_op = False


def _auditor_for(call: Call) -> Auditor | None:
    audits, thread = list(_audits), threading.get_ident()
    # Tensors without data belong to a model that is being built, or to a region that is being traced.
    if not audits or any(_has_no_data(local_of(tensor)) for tensor in call.tensors()):
        return None
    own = next((auditor for owner, auditor in reversed(audits) if owner == thread), None)
    if own is None and torch._C._current_autograd_node() is not None:
        own = audits[-1][1]  # Autograd runs an accelerator's ops in a thread of its own, while the caller waits.
    if own is not None and call.op.namespace not in _COLLECTIVES:
        return own
    # The audit's collectives would interleave with those of another thread, in an order that ranks need not share.
    reason = "it runs in another thread" if own is None else "it is a collective"
    audits[-1][1].report(NotChecked(call.name, user_location(), reason))
    return None


def _has_no_data(local: torch.Tensor) -> bool:
    return local.is_meta or (type(local) is not torch.Tensor and is_fake(local))
