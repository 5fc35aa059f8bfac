import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema

from dtensor_fixes.fixes.views.gathered_view_writes.aliasing import copies_a_plain_tensor, laid_out_as_reported
from dtensor_fixes.fixes.views.gathered_view_writes.copies import GATHERED_COPIES
from dtensor_fixes.fixes.views.gathered_view_writes.memory import is_plain_tensor, past_collective
from dtensor_fixes.fixes.views.gathered_view_writes.watched import watched
from dtensor_fixes.sharding.writes import into_placements, writes_only_first_argument, written_tensors

_STRICT_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


def remembering_gathered_copies(redistribute_args: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(redistribute_args)
    def redistribute_local_args(op_info: OpInfo, suggested_input_schema: OpSchema, *args: Any) -> None:
        originals = op_info.local_args
        redistribute_args(op_info, suggested_input_schema, *args)
        if op_info.local_args[0] is not originals[0] and isinstance(originals[0], torch.Tensor):
            _remember_copy(originals[0], op_info, suggested_input_schema)

    return redistribute_local_args


def _remember_copy(base: torch.Tensor, op_info: OpInfo, planned: OpSchema) -> None:
    gathered, base_spec = op_info.local_args[0], op_info.flat_args_schema[0]
    is_view = planned.is_view_op() and not copies_a_plain_tensor(planned.op, op_info)
    if (is_view or planned.op in _STRICT_VIEWS) and not torch._C._is_alias_of(gathered, base):
        if is_view and torch.is_inference_mode_enabled() and type(gathered) is torch.Tensor:
            gathered = laid_out_as_reported(gathered, base_spec)
        elif planned.op in _STRICT_VIEWS:
            gathered = gathered.contiguous()  # an uneven gather leaves gaps, across which no view can reach
        op_info.local_args = (gathered, *op_info.local_args[1:])
    if is_view:
        GATHERED_COPIES.add(planned.op, base, gathered, base_spec, planned.args_schema[0])


def tracking_views(wrap_results: Callable[[object, Any], object]) -> Callable[[object, Any], object]:
    @functools.wraps(wrap_results)
    def wrap(res: object, spec: Any) -> object:
        if GATHERED_COPIES.by_storage and isinstance(res, torch.Tensor):
            GATHERED_COPIES.track(res)
        return wrap_results(res, spec)

    return wrap


def carrying_back(tail: Callable[..., object]) -> Callable[..., object]:
    """Of the warm ops, only those that write come here. They would pay for `*args`, so the parameters are listed."""

    @functools.wraps(tail)
    def _dispatch_fast_path_python_tail(
        self: Any,
        op_call: torch._ops.OpOverload,
        args: Any,
        kwargs: Any,
        mesh: Any,
        sharding: Any,
        results: object,
        participating: bool,
        is_inplace: bool,
        is_out: bool,
    ) -> object:
        if not is_out and not (GATHERED_COPIES.by_storage and _may_write_to_views(op_call, args)):
            return tail(self, op_call, args, kwargs, mesh, sharding, results, participating, is_inplace, is_out)
        rest = mesh, sharding, results, participating, is_inplace, is_out
        return _following_writes(functools.partial(tail, self, op_call, args, kwargs, *rest), op_call, args, kwargs)

    return _dispatch_fast_path_python_tail


def dispatching_and_carrying_back(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def dispatch(self: Any, op_call: Any, args: Any, kwargs: Any) -> object:
        may_write = GATHERED_COPIES.by_storage and op_call._schema.is_mutable and _may_write_to_views(op_call, args)
        if not may_write and not (kwargs and _has_dtensor(kwargs)):
            return original(self, op_call, args, kwargs)
        return _following_writes(functools.partial(original, self, op_call, args, kwargs), op_call, args, kwargs)

    return dispatch


def _may_write_to_views(op: torch._ops.OpOverload, args: Any) -> bool:
    """The quick answer for an op such as `add_`, which should not slow down while a view is alive."""
    if type(args[0]) is DTensor and writes_only_first_argument(op._name):
        return GATHERED_COPIES.concern(args[0]._local_tensor)
    return True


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


def refusing_stale_views(move: Callable[..., DTensor]) -> Callable[..., DTensor]:
    """`full_tensor()` comes here too."""

    @functools.wraps(move)
    def redistribute(self: DTensor, *args: Any, **kwargs: Any) -> DTensor:
        if not torch.compiler.is_compiling() and GATHERED_COPIES.by_storage:
            GATHERED_COPIES.check_is_current(self._local_tensor)
        return move(self, *args, **kwargs)

    return redistribute


def noticing_unseen_writes(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Compiled code writes straight to the local tensors of its inputs, and announces that here."""

    @functools.wraps(original)
    def increment_version(tensor: Any) -> None:
        # Autograd must not be what imports DTensor.
        if "torch.distributed.tensor" in sys.modules:
            tensor = _after_noting_writes(tensor)
        original(tensor)

    return increment_version


def _after_noting_writes(tensors: Any) -> Any:
    """Gives the tensors back, since they may have come from a generator."""
    if not GATHERED_COPIES.by_storage:
        return tensors
    tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    for each in tensors:
        if isinstance(each, DTensor):
            GATHERED_COPIES.note_unseen_write(each._local_tensor)
    return tensors


def _has_dtensor(kwargs: dict[str, Any]) -> bool:
    for value in kwargs.values():  # noqa: SIM110, warm ops come here, and a generator is slower
        if isinstance(value, DTensor):
            return True
    return False


def _following_writes(finish_op: Callable[[], object], op: torch._ops.OpOverload, args: Any, kwargs: Any) -> object:
    destinations = [(each, each._spec) for each in written_tensors(op, args, kwargs) if isinstance(each, DTensor)]
    result = finish_op()
    for tensor, spec in destinations:
        if tensor._spec.placements != spec.placements:
            _restore_placements(op, tensor, spec)
    if GATHERED_COPIES.by_storage:
        concerned = [tensor for tensor, _ in destinations if GATHERED_COPIES.concern(tensor._local_tensor)]
        GATHERED_COPIES.follow_writes([tensor._local_tensor for tensor in concerned if _has_elements(tensor)])
    return result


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
    elif is_view or _has_aliases(out):
        out._local_tensor.copy_(into_placements(out._local_tensor, out._spec, spec))
        out._spec = spec


def _has_aliases(tensor: torch.Tensor) -> bool:
    """To autograd, neither `.data` nor a slice taken in inference mode is a view, and a base knows of no views."""
    own, lone = tensor.untyped_storage(), torch.empty(0, device="meta")
    return torch._C._storage_Use_Count(own._cdata) > torch._C._storage_Use_Count(lone.untyped_storage()._cdata)
