"""The memory behind a local tensor."""

import functools
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _detect_infra_mode, _disable_current_modes, is_traceable_wrapper_subclass

from dtensor_fixes.fixes.views.gathered_view_writes.regions import Region


def is_plain_tensor(tensor: torch.Tensor) -> bool:
    """Whether its ops go straight to its storage."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    return (tensor if type(tensor) is torch.Tensor else _innermost(tensor)).untyped_storage()


def storage_id_of(tensor: torch.Tensor) -> int | None:
    """Every op asks this while a gathered view is alive, so it makes no Python object."""
    if type(tensor) is not torch.Tensor:
        tensor = _innermost(tensor)
    return torch._C._storage_address(tensor) if torch._C._has_storage(tensor) else None


def _innermost(tensor: torch.Tensor) -> torch.Tensor:
    while is_traceable_wrapper_subclass(tensor):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor


def past_collective(tensor: torch.Tensor) -> torch.Tensor:
    """For a tensor that an op has used, and so has waited for."""
    return tensor.elem if isinstance(tensor, AsyncCollectiveTensor) else tensor


def geometry_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def example_of(number: Any) -> Any:
    """With no guard. None for a symbol that depends on data."""
    return number if isinstance(number, int) else number.node.hint


def region_of(tensor: torch.Tensor) -> Region | None:
    """None if it depends on data, or if a subclass keeps its values elsewhere. Symbols count as their examples."""
    tensor = past_collective(tensor)
    if is_traceable_wrapper_subclass(tensor):
        return None
    return _region_at(*geometry_of(tensor))


def _region_at(shape: Any, stride: Any, offset: Any) -> Region | None:
    region = Region(tuple(map(example_of, shape)), tuple(map(example_of, stride)), example_of(offset))
    return None if None in (*region.sizes, *region.strides, region.offset) else region


def version_of(tensor: torch.Tensor | None) -> int | None:
    return tensor._version if tensor is not None and is_plain_tensor(tensor) and not tensor.is_inference() else None


def tracer_of(tensor: torch.Tensor) -> object:
    keys = torch._C._TorchDispatchModeKey
    return _detect_infra_mode(keys.FUNCTIONAL if isinstance(tensor, FunctionalTensor) else keys.PROXY)


class WeakTensor:
    """Calling it gives a tensor with the same memory, for as long as the storage lives. It does not prolong that.

    One is made for every gathered view, so it only takes notes until it is asked.
    """

    def __init__(self, tensor: torch.Tensor, is_traced: bool = False) -> None:
        self.geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
        self.flags = tensor.dtype, tensor.is_conj(), tensor.is_neg(), tensor.device
        self._kept = tensor if is_traced else None  # A tracer must see the very tensors that it knows.
        self._inner = None
        if type(tensor) is not torch.Tensor and is_traceable_wrapper_subclass(tensor):
            (names, self._context), self._unflatten = tensor.__tensor_flatten__(), type(tensor).__tensor_unflatten__
            self._inner = {name: WeakTensor(past_collective(getattr(tensor, name))) for name in names}
            tensor = _innermost(tensor)
        # This reference also keeps the storage's id from being used again.
        self.storage = StorageWeakRef(tensor.untyped_storage())

    @functools.cached_property
    def region(self) -> Region | None:
        return _region_at(*self.geometry) if self._inner is None else None

    def live_storage(self) -> torch.UntypedStorage | None:
        return torch.UntypedStorage._new_with_weak_ptr(self.storage.cdata)

    def __call__(self) -> torch.Tensor:
        if self._kept is not None:
            return self._kept
        (shape, stride, offset), (dtype, is_conj, is_neg, device) = self.geometry, self.flags
        if self._inner is not None:
            return self._unflatten({name: inner() for name, inner in self._inner.items()}, self._context, shape, stride)
        with _disable_current_modes():
            alias = torch.empty(0, dtype=dtype, device=device).set_(self.live_storage(), offset, shape, stride)
        torch._C._set_conj(alias, is_conj)
        torch._C._set_neg(alias, is_neg)
        return alias
