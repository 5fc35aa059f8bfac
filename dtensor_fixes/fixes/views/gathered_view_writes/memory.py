"""The memory behind a local tensor."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _detect_infra_mode, _disable_current_modes, is_traceable_wrapper_subclass

from dtensor_fixes.fixes.views.gathered_view_writes.regions import Region

# Gives a tensor with the same memory as the one that it was made from.
Handle: TypeAlias = Callable[[], torch.Tensor]


def is_plain_tensor(tensor: torch.Tensor) -> bool:
    """Whether its ops go straight to its storage."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    return _innermost(tensor).untyped_storage()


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
    numbers = list(map(example_of, [*tensor.shape, *tensor.stride(), tensor.storage_offset()]))
    if None in numbers:
        return None
    return Region(tuple(numbers[: tensor.ndim]), tuple(numbers[tensor.ndim : -1]), numbers[-1])


def version_of(tensor: torch.Tensor | None) -> int | None:
    return tensor._version if tensor is not None and is_plain_tensor(tensor) and not tensor.is_inference() else None


def tracer_of(tensor: torch.Tensor) -> object:
    keys = torch._C._TorchDispatchModeKey
    return _detect_infra_mode(keys.FUNCTIONAL if isinstance(tensor, FunctionalTensor) else keys.PROXY)


def is_allocated(reference: StorageWeakRef, size: int) -> bool:
    """FSDP frees a storage by resizing it."""
    storage = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
    return storage is not None and storage.nbytes() >= size


def weak_handle(tensor: torch.Tensor) -> Handle:
    """It works for as long as the tensor's storage lives, and does not prolong that."""
    tensor = past_collective(tensor)
    shape, stride, offset = geometry_of(tensor)
    if is_traceable_wrapper_subclass(tensor):
        (names, context), unflatten = tensor.__tensor_flatten__(), type(tensor).__tensor_unflatten__
        inner = {name: weak_handle(getattr(tensor, name)) for name in names}
        return lambda: unflatten({name: handle() for name, handle in inner.items()}, context, shape, stride)
    reference, dtype, device = StorageWeakRef(tensor.untyped_storage()), tensor.dtype, tensor.device
    is_conj, is_neg = tensor.is_conj(), tensor.is_neg()

    def rebuild() -> torch.Tensor:
        storage = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
        with _disable_current_modes():
            alias = torch.empty(0, dtype=dtype, device=device).set_(storage, offset, shape, stride)
        torch._C._set_conj(alias, is_conj)
        torch._C._set_neg(alias, is_neg)
        return alias

    return rebuild
