"""The local tensor that `to_local()` hands out for a gathered view, or for the base of one."""

from types import EllipsisType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dtensor_fixes.fixes.views.gathered_view_writes.copies import GATHERED_COPIES
from dtensor_fixes.fixes.views.gathered_view_writes.memory import WeakTensor, storage_id_of

_REBINDING = (torch.Tensor.data.__set__, torch.Tensor.set_, torch.Tensor.resize_)


class WatchedLocalTensor(torch.Tensor):
    """Reports the writes to it and to its views. It has storage like any tensor, and all other results are plain."""

    source: torch.Tensor  # the plain tensor that it stands for
    # What to_local() returned, if this is a view of that.
    whole_view: "WatchedLocalTensor | None"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if others := tuple(other for other in types if other is not cls):
            return others[0].__torch_function__(func, others, args, kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            return _call_and_report(func, args, kwargs or {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unwatched(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return _unwatched(self).__deepcopy__(memo)

    def __format__(self, format_spec: str) -> str:
        return format(_unwatched(self), format_spec)

    def __repr__(self) -> str:
        return repr(_unwatched(self))


def watched(local: torch.Tensor, whole_view: torch.Tensor | None = None) -> torch.Tensor:
    if local.is_inference():
        with torch.inference_mode(False):  # an inference tensor has no version to tell of writes
            result = WeakTensor(local)().as_subclass(WatchedLocalTensor)
    else:
        result = local.as_subclass(WatchedLocalTensor)
    vars(result).update(vars(local))  # to_local() marks the local tensor of a parameter as one
    result.source, result.whole_view = local, whole_view
    GATHERED_COPIES.track(result)
    return result


def _unwatched(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        if getattr(tensor, "_is_param", False) and tensor.is_leaf:
            return torch.nn.Parameter(tensor.detach(), tensor.requires_grad)
        is_leaf_with_grad = tensor.is_leaf and tensor.requires_grad
        return tensor.detach().requires_grad_() if is_leaf_with_grad else tensor.as_subclass(torch.Tensor)


def _part_of(tensor: torch.Tensor, index: Any) -> torch.Tensor:
    """All of it, if the index does not make a view."""
    if not all(isinstance(part, int | slice | EllipsisType) for part in (index if type(index) is tuple else [index])):
        return tensor
    GATHERED_COPIES.track(part := tensor[index])
    return part


def _whole_view_of(tensor: WatchedLocalTensor) -> WatchedLocalTensor:
    return tensor if tensor.whole_view is None else tensor.whole_view


def _call_and_report(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, WatchedLocalTensor)]
    versions = [tensor._version for tensor in given]
    result = func(*args, **kwargs)
    if func in _REBINDING and isinstance(args[0], WatchedLocalTensor):
        func(args[0].source, *args[1:], **kwargs)  # which may be the very object that the DTensor holds
        return result
    # Views share their version, so in `a[0].copy_(a[1])` both seem to be written. That does no harm.
    for tensor, version in zip(given, versions):
        if tensor._version != version:
            with torch.no_grad():
                is_assigned_to = func is torch.Tensor.__setitem__ and tensor is args[0]
                written = _part_of(tensor, args[1]) if is_assigned_to else tensor
                GATHERED_COPIES.follow_local_write(written, _whole_view_of(tensor))
    if func == torch.Tensor._base.__get__:
        return result  # a watched base would be a view again, and so on for ever
    if func is torch.Tensor.view_as and args[0] is args[-1]:
        GATHERED_COPIES.track(result)
        return result  # from_local() takes its local tensor like this, and the new DTensor reports its own writes
    by_storage = {storage_id_of(tensor): tensor for tensor in given}

    def watch_if_view(tensor: torch.Tensor) -> torch.Tensor:
        source = by_storage.get(storage_id_of(tensor)) if type(tensor) is torch.Tensor else None
        return tensor if source is None else watched(tensor, _whole_view_of(source))

    if isinstance(result, torch.Tensor):
        return watch_if_view(result)
    return tuple(map(watch_if_view, result)) if type(result) is tuple else result
