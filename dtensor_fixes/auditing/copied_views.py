"""Remembers the views that are really copies, because their input was redistributed first."""

from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor
from torch.utils.weak import WeakIdKeyDictionary

from dtensor_fixes.auditing.calls import Call, leaves_in, tensors_in
from dtensor_fixes.auditing.pieces import local_of


class View(NamedTuple):
    """A view op without its input, and which of its results is meant."""

    op: torch._ops.OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int

    def run_on(self, tensor: torch.Tensor) -> torch.Tensor:
        return leaves_in(self.op(tensor, *self.args, **self.kwargs))[self.position]


class Origin(NamedTuple):
    base: DTensor
    views: tuple[View, ...]


class CopiedViews:
    def __init__(self) -> None:
        self._origins = WeakIdKeyDictionary()

    def origin_of(self, tensor: torch.Tensor) -> Origin | None:
        return self._origins.get(tensor) if self._origins else None

    def follow(self, call: Call, result: Any) -> None:
        """To be told of every view op."""
        source, *others = call.tensors()
        if others or not isinstance(source, DTensor):
            return
        origin = self.origin_of(source)
        for position, view in enumerate(tensors_in(result)):
            if view is not source and (origin or not torch._C._is_alias_of(local_of(view), local_of(source))):
                base, views = origin or (source, ())
                self._origins[view] = Origin(base, (*views, View(call.op, call.args[1:], call.kwargs, position)))
