"""Lets `DTensor` override an attribute of `torch.Tensor`."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.distributed.tensor._api import DTensor


class OwnAttributes:
    """A class's own attributes as a table. Its `__dict__` cannot be written to."""

    def __init__(self, owner: type) -> None:
        self._owner = owner

    def get(self, name: str) -> Any:
        return vars(self._owner).get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def pop(self, name: str, default: None) -> None:
        delattr(self._owner, name)


def attribute_entries(make: Callable[[], tuple[str, Any]], names: tuple[str, ...]) -> Iterator[tuple[Any, Any, Any]]:
    name, value = make()
    if name not in vars(DTensor):  # otherwise torch or another library has seen to it
        yield OwnAttributes(DTensor), name, value
