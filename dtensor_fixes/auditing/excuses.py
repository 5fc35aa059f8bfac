"""The tensors whose ranks may differ, or not fit, through no fault of the next op.

Those are random and uninitialized ones, and whatever was computed from them or from a fault already reported. They
are known by their storage, which views, `to_local` and `from_local` keep.
"""

import weakref
from collections.abc import Iterable

import torch

from dtensor_fixes.auditing.pieces import local_of


class Excuses:
    def __init__(self) -> None:
        self._storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def cover(self, tensor: torch.Tensor) -> bool:
        return _has_storage(tensor) and local_of(tensor).untyped_storage() in self._storages

    def cover_any(self, tensors: Iterable[torch.Tensor]) -> bool:
        return bool(self._storages) and any(map(self.cover, tensors))

    def grant(self, tensors: Iterable[torch.Tensor]) -> None:
        self._storages.update(local_of(tensor).untyped_storage() for tensor in tensors if _has_storage(tensor))

    def withdraw(self, tensors: Iterable[torch.Tensor]) -> None:
        """For tensors that have been seen to be in order. A part of a storage does not speak for the rest."""
        for local in map(local_of, filter(self.cover, tensors)):
            if local.nbytes >= local.untyped_storage().nbytes():
                self._storages.discard(local.untyped_storage())


def _has_storage(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(local_of(tensor))
