"""The local tensor that `to_local()` hands out for a gathered view, or for the base of one."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.fixes.views.gathered_view_writes.copies import GATHERED_COPIES
from dtensor_fixes.fixes.views.gathered_view_writes.memory import storage_id_of, weak_handle


class WatchedLocalTensor(torch.Tensor):
    """Reports the writes to it and to its views. It has storage like any tensor, and all other results are plain."""

    # What to_local() returned, if this is a view of that.
    whole_view: "WatchedLocalTensor | None"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if not all(issubclass(cls, other) for other in types):
            with torch._C.DisableTorchFunctionSubclass():
                args, kwargs = tree_map_only(cls, _unwatched, (args, kwargs or {}))
            return func(*args, **kwargs)  # the other subclass has its say
        with torch._C.DisableTorchFunctionSubclass():
            return _call_and_report(func, args, kwargs or {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unwatched(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return _unwatched(self).__deepcopy__(memo)

    def __repr__(self) -> str:
        return repr(_unwatched(self))


def watched(local: torch.Tensor, whole_view: torch.Tensor | None = None) -> torch.Tensor:
    if local.is_inference():
        with torch.inference_mode(False):  # an inference tensor has no version to tell of writes
            result = weak_handle(local)().as_subclass(WatchedLocalTensor)
    else:
        result = local.as_subclass(WatchedLocalTensor)
    vars(result).update(vars(local))  # to_local() marks the local tensor of a parameter as one
    result.whole_view = whole_view
    GATHERED_COPIES.track(result)
    return result


def _unwatched(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        is_leaf_with_grad = tensor.is_leaf and tensor.requires_grad
        return tensor.detach().requires_grad_() if is_leaf_with_grad else tensor.as_subclass(torch.Tensor)


def _whole_view_of(tensor: WatchedLocalTensor) -> WatchedLocalTensor:
    return tensor if tensor.whole_view is None else tensor.whole_view


def _call_and_report(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, WatchedLocalTensor)]
    versions = [tensor._version for tensor in given]
    result = func(*args, **kwargs)
    # Views share their version, so in `a[0].copy_(a[1])` both seem to be written. That does no harm.
    for tensor, version in zip(given, versions):
        if tensor._version != version:
            with torch.no_grad():
                GATHERED_COPIES.follow_local_write(tensor, _whole_view_of(tensor))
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
