import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding

from dtensor_fixes.fixes.views.gathered_view_writes.aliasing import copies_a_plain_tensor
from dtensor_fixes.fixes.views.gathered_view_writes.copies import GATHERED_COPIES
from dtensor_fixes.fixes.views.gathered_view_writes.memory import is_plain_tensor, past_collective
from dtensor_fixes.fixes.views.gathered_view_writes.watched import WatchedLocalTensor, watched
from dtensor_fixes.sharding.aliases import has_aliases
from dtensor_fixes.sharding.plans import is_view
from dtensor_fixes.sharding.strides import laid_out_as_reported, laying_out
from dtensor_fixes.sharding.writes import arguments_at, into_placements, writes_only_first_argument, written_parameters

_STRICT_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


def laying_out_copy(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None] | None:
    if not _moves_first_argument(schema, sharding):
        return None
    is_strict = schema.op in _STRICT_VIEWS
    if not is_strict and not _is_true_view(schema):
        return None

    def arrange(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
        if torch.is_inference_mode_enabled() and schema.is_view_op() and type(local) is torch.Tensor:
            return laid_out_as_reported(local, spec)
        return (
            local.contiguous() if is_strict else local
        )  # an uneven gather leaves gaps, across which no view can reach

    def lay_out_if_copied(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
        may_change = is_strict or torch.is_inference_mode_enabled()
        if may_change and not torch._C._is_alias_of(op_info.local_args[0], given_args[0]):
            laying_out(arrange)(op_info, planned, given_args)

    return lay_out_if_copied


def remembering_copy(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None] | None:
    return _remember_copy if _moves_first_argument(schema, sharding) and _is_true_view(schema) else None


def _moves_first_argument(schema: OpSchema, sharding: OutputSharding) -> bool:
    if not sharding.needs_redistribute or not is_view(schema):
        return False
    return bool(schema.args_schema[0] != sharding.redistribute_schema.args_schema[0])


def _is_true_view(schema: OpSchema) -> bool:
    return schema.is_view_op() and not copies_a_plain_tensor(schema)


def _remember_copy(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
    specs = op_info.flat_args_schema[0], planned.args_schema[0]
    GATHERED_COPIES.add(planned.op, given_args[0], op_info.local_args[0], *specs, planned.is_refused_by_stock)


def track_view(res: object) -> None:
    if GATHERED_COPIES.by_storage and isinstance(res, torch.Tensor):
        GATHERED_COPIES.track(res)


def follow_in_place_write(op_call: torch._ops.OpOverload, args: Any, kwargs: Any) -> None:
    if GATHERED_COPIES.by_storage:
        _follow_writes_to_arguments(op_call, args, kwargs)


def _follow_writes_to_arguments(op: torch._ops.OpOverload, args: Any, kwargs: Any) -> None:
    # The quick answer for an op such as add_, which should not slow down while a view is alive.
    is_simple = args and type(args[0]) is DTensor and writes_only_first_argument(op._name)
    if is_simple and not GATHERED_COPIES.concern(args[0]._local_tensor):
        return
    written = written_parameters(op, args)
    if op._opname.startswith("_fused_") and kwargs.get("grad_scale") is None:
        written = [(position, name) for position, name in written if name != "grads"]  # only unscaling changes them
    _follow_writes(arguments_at(written, args, {}))


def follow_write_to_out(original: Callable[[], None], op_call: torch._ops.OpOverload, out_dt: DTensor) -> None:
    spec_before = (
        out_dt._spec if isinstance(out_dt, DTensor) else None
    )  # under implicit_replication(), it may be a plain tensor
    original()
    if spec_before is not None and out_dt._spec.placements != spec_before.placements:
        _restore_placements(op_call, out_dt, spec_before)
    if GATHERED_COPIES.by_storage:
        _follow_writes([out_dt])


def _follow_writes(tensors: list[Any]) -> None:
    concerned = [
        tensor for tensor in tensors if isinstance(tensor, DTensor) and GATHERED_COPIES.concern(tensor._local_tensor)
    ]
    for tensor in concerned:
        if isinstance(tensor, torch.nn.Parameter):
            GATHERED_COPIES.detach_from_freed_base(tensor._local_tensor)
    GATHERED_COPIES.follow_writes([tensor._local_tensor for tensor in concerned if _has_elements(tensor)])


def watching_local_tensors(get_local: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(get_local)
    def to_local(self: DTensor, **options: Any) -> torch.Tensor:
        local = get_local(self, **options)
        # In this order, or Dynamo would guard on the copies.
        if torch.compiler.is_compiling() or not GATHERED_COPIES.by_storage or not GATHERED_COPIES.concern(local):
            return local
        GATHERED_COPIES.check_is_current(local)
        local = past_collective(local)
        return watched(local) if is_plain_tensor(local) else local

    return to_local


def accept_watched_tensor(next_iteration: Callable[[], None], tensor: torch.Tensor) -> None:
    # It has no __torch_dispatch__ to defer to.
    if isinstance(tensor, WatchedLocalTensor):
        next_iteration()


def refuse_stale_view(self: DTensor) -> None:
    """`full_tensor()` comes here too."""
    if not torch.compiler.is_compiling() and GATHERED_COPIES.by_storage:
        GATHERED_COPIES.check_is_current(self._local_tensor)


def note_unseen_writes(tensor: Any) -> None:
    # Compiled code writes straight to the local tensors of its inputs, and announces that here. Autograd must not be
    # what imports DTensor.
    if "torch.distributed.tensor" in sys.modules:
        tensor = _after_noting_writes(tensor)


def _after_noting_writes(tensors: Iterable[Any]) -> Iterable[Any]:
    """Gives the tensors back, since they may have come from a generator."""
    if not GATHERED_COPIES.by_storage:
        return tensors
    tensors = list(tensors)
    for tensor in tensors:
        if isinstance(tensor, DTensor):
            GATHERED_COPIES.note_unseen_write(tensor._local_tensor)
    return tensors


def _has_elements(tensor: DTensor) -> bool:
    return not any(isinstance(size, int) and size == 0 for size in tensor._spec.shape)


def _restore_placements(op: torch._ops.OpOverload, out: DTensor, spec: DTensorSpec) -> None:
    """An `out=` tensor takes on the placements of the result, which its aliases know nothing of."""
    is_view = out._is_view() or out._local_tensor in GATHERED_COPIES
    changes = [pair for pair in zip(out.placements, spec.placements) if pair[0] != pair[1]]
    if any(hasattr(placement, "dim") for pair in changes for placement in pair):
        if is_view:
            raise RuntimeError(
                f"gathered-view-writes: {op} gives a result with placements {out.placements}, which cannot be written "
                f"through a view with {spec.placements}. Compute the result first, then copy_ it into the view."
            )
    elif is_view or has_aliases(out):
        out._local_tensor.copy_(into_placements(out._local_tensor, out._spec, spec))
        out._spec = spec
