"""Keeps track of the redistributed copies that views were taken of, and carries writes from them to their bases.

A copy is known by its storage, which every view of it shares, `.data` and `.detach()` included. So a view's local
tensor stays a plain tensor, and reading it costs nothing. No tensor is kept alive for longer than on stock.
"""

import dataclasses
import weakref
from collections.abc import Callable

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._python_dispatch import _detect_infra_mode, _disable_current_modes, is_traceable_wrapper_subclass

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.plans import reduced
from dtensor_fixes.sharding.writes import into_placements

# Gives a tensor with the same memory as the one that it was made from.
Handle = Callable[[], torch.Tensor]


@dataclasses.dataclass(eq=False)
class GatheredCopy:
    view_op: torch._ops.OpOverload
    base: Handle
    base_spec: DTensorSpec
    base_storage: int
    copy: Handle
    spec: DTensorSpec
    storage: int
    # Where the elements of both lie in their storage. None for tensor subclasses and while tracing.
    layout: tuple[object, ...] | None
    # The base's own local tensor and its version, which tells of writes through `to_local()`.
    base_tensor: "weakref.ref[torch.Tensor]"
    base_version: int | None
    is_stale: bool = False
    finalizers: list[weakref.finalize] = dataclasses.field(default_factory=list)

    def mirrors(self, other: "GatheredCopy | None") -> bool:
        """Whether two copies of one base hold the same elements at the same places."""
        return other is self or (other is not None and self.layout is not None and self.layout == other.layout)


class GatheredCopies:
    def __init__(self) -> None:
        self.by_storage: dict[int, GatheredCopy] = {}
        self._by_base: dict[int, set[GatheredCopy]] = {}

    def __contains__(self, local: torch.Tensor) -> bool:
        return _storage_of(local)._cdata in self.by_storage

    def add(
        self,
        view_op: torch._ops.OpOverload,
        base: torch.Tensor,
        copy: torch.Tensor,
        base_spec: DTensorSpec,
        spec: DTensorSpec,
    ) -> None:
        base_storage, storage, tracer = _storage_of(base), _storage_of(copy), _tracer_of(copy)
        if base_storage._cdata == storage._cdata or (tracer is None and storage.device.type == "meta"):
            return  # it is no copy, or has no values
        # A tracer must see the very tensors that it knows. A copy in the middle of a chain has no other owner.
        is_chained = base in self
        is_plain = _is_no_subclass(base) and _is_no_subclass(copy) and not tracer
        record = GatheredCopy(
            view_op,
            base=(lambda: base) if tracer or is_chained else _weak_handle(base),
            base_spec=base_spec,
            base_storage=base_storage._cdata,
            copy=(lambda: copy) if tracer else _weak_handle(copy),
            spec=spec,
            storage=storage._cdata,
            layout=(_geometry(base), base_spec, _geometry(copy), spec) if is_plain else None,
            base_tensor=weakref.ref(base),
            base_version=_version_of(base),
        )
        self.by_storage[record.storage] = record
        self._by_base.setdefault(record.base_storage, set()).add(record)
        owners = [tracer] if tracer else [storage] if is_chained else [storage, base_storage]
        record.finalizers += [weakref.finalize(owner, self._forget, record) for owner in owners]

    def carry_back(self, written: torch.Tensor, source: GatheredCopy | None = None) -> None:
        """Follows up a write to the local tensor `written`. `source` is the copy that it came from, if any."""
        storage = _storage_of(written)._cdata
        for other in list(self._by_base.get(storage, ())):
            if not other.mirrors(source):
                other.is_stale = True
        if (record := self.by_storage.get(storage)) is None:
            return
        note_move(
            "gathered-view-writes", record.view_op, record.spec, record.base_spec, "a write to the view is carried back"
        )
        if _has_changed(record):
            raise RuntimeError(
                f"This write cannot reach the base of its view. {record.view_op} had to redistribute the base from "
                f"{record.base_spec.placements}, and the base has changed since. Take the view again before writing."
            )
        twins = [each for each in list(self._by_base[record.base_storage]) if each.mirrors(record)]
        twins = [each for each in twins if not _has_changed(each)]
        base = record.base()
        _write_own_part(record, written, base)
        for twin in twins:
            if twin is not record:
                _at_place_of(written, twin.copy()).copy_(written)
            twin.base_version = _version_of(twin.base_tensor())
        self.carry_back(base, record)

    def note_unseen_write(self, local: torch.Tensor) -> None:
        storage = _storage_of(local)._cdata
        if record := self.by_storage.get(storage):
            raise RuntimeError(
                f"A write from compiled code cannot reach the base of this view: {record.view_op} had to redistribute "
                f"the base from {record.base_spec.placements}. Pass the base in and take the view inside, or clone it."
            )
        self.carry_back(local)

    def _forget(self, record: GatheredCopy) -> None:
        for finalizer in record.finalizers:
            finalizer.detach()
        record.finalizers.clear()
        self.by_storage.pop(record.storage, None)
        siblings = self._by_base.get(record.base_storage, set())
        siblings.discard(record)
        if not siblings:
            self._by_base.pop(record.base_storage, None)


GATHERED_COPIES = GatheredCopies()


def _write_own_part(record: GatheredCopy, written: torch.Tensor, base: torch.Tensor) -> None:
    copy = record.copy()
    own_part = into_placements(copy, record.spec, record.base_spec)
    if record.layout is not None and written.element_size() == copy.element_size():
        # Only what was written, so that a change to the rest which nobody could see is not undone.
        elements = copy.untyped_storage().nbytes() // copy.element_size()
        marks = torch.zeros(elements, dtype=torch.bool, device=copy.device)
        marks.as_strided(*_geometry(written)).fill_(True)
        mask = into_placements(marks.as_strided(*_geometry(copy)), reduced(record.spec), reduced(record.base_spec))
        own_part = torch.where(mask, own_part, base)
    base.copy_(own_part)


def _tracer_of(tensor: torch.Tensor) -> object:
    keys = torch._C._TorchDispatchModeKey
    return _detect_infra_mode(keys.FUNCTIONAL if isinstance(tensor, FunctionalTensor) else keys.PROXY)


def _has_changed(record: GatheredCopy) -> bool:
    return record.is_stale or _version_of(record.base_tensor()) not in (None, record.base_version)


def _version_of(tensor: torch.Tensor | None) -> int | None:
    return tensor._version if tensor is not None and _is_no_subclass(tensor) and not tensor.is_inference() else None


def _is_no_subclass(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def _geometry(tensor: torch.Tensor) -> tuple[torch.Size, tuple[int, ...], int]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _at_place_of(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """What `tensor` is of its own storage, of the storage of `other`."""
    return tensor.new_empty(0).set_(other.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    while not _is_no_subclass(tensor) and is_traceable_wrapper_subclass(tensor):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor.untyped_storage()


def _weak_handle(tensor: torch.Tensor) -> Handle:
    """It works for as long as the tensor's storage lives, and does not prolong that."""
    if isinstance(tensor, AsyncCollectiveTensor):
        return _weak_handle(tensor.elem)  # the redistribution has waited for it
    shape, stride, offset = _geometry(tensor)
    if is_traceable_wrapper_subclass(tensor):
        (names, context), unflatten = tensor.__tensor_flatten__(), type(tensor).__tensor_unflatten__
        inner = {name: _weak_handle(getattr(tensor, name)) for name in names}
        return lambda: unflatten({name: handle() for name, handle in inner.items()}, context, shape, stride)
    storage, dtype, device = weakref.ref(tensor.untyped_storage()), tensor.dtype, tensor.device

    def rebuild() -> torch.Tensor:
        with _disable_current_modes():
            return torch.empty(0, dtype=dtype, device=device).set_(storage(), offset, shape, stride)

    return rebuild
