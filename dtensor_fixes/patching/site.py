"""One patched function: the fixes stacked on it, and every place that holds it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dtensor_fixes.patching.aliases import Swaps
from dtensor_fixes.patching.provenance import foreign_origin, refers_to
from dtensor_fixes.patching.record import Patch, Replace, Target
from dtensor_fixes.patching.torch_state import keep_dynamo_out

Function = Callable[..., Any]
Table = dict[Any, Any]


class Layer(NamedTuple):
    """One patch of one fix, with the functions that its record names."""

    fix_id: str
    patch: Patch
    code: Any  # None for an edit that only removes
    tables: Callable[[], Iterable[Table]] | None = None
    # Of an `Entry`.
    entries: Any = None


class Binding:
    """A function and the entry point that stands in for it.

    The entry point is made once and forwards to whatever is in force. So a reference that we cannot rebind, such
    as one in another library's later wrapper, still follows `apply` and `revert`.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.stock_attribute = vars(owner)[name]
        self.original = self.in_force = _unwrap_descriptor(self.stock_attribute)

        @functools.wraps(self.original)
        def entry(*args: Any, **kwargs: Any) -> Any:
            return entry.__wrapped__(*args, **kwargs)

        for attribute in ("cache_clear", "cache_info"):
            if hasattr(self.original, attribute):
                setattr(entry, attribute, getattr(self.original, attribute))
        keep_dynamo_out(entry)
        self.entry: Any = entry

    @property
    def live(self) -> Any:
        return _unwrap_descriptor(vars(self.owner).get(self.name))

    def switch_to(self, function: Function) -> None:
        """Puts `function` in force. An attribute that someone else has set since is left as it is."""
        live = self.live
        if live is self.original and function is not self.original:
            setattr(self.owner, self.name, self._entry_as_attribute())
        elif live is self.entry and function is self.original:
            setattr(self.owner, self.name, self.stock_attribute)
        self.in_force = self.entry.__wrapped__ = function

    def _entry_as_attribute(self) -> Any:
        if self.stock_attribute is self.original:
            return self.entry
        # A static method that takes `self` works as a plain method too, and only then on an instance.
        takes_self = next(iter(inspect.signature(self.original).parameters), None) == "self"
        return self.entry if takes_self else type(self.stock_attribute)(self.entry)

    def is_reachable(self) -> bool:
        """Whether a call of the attribute comes here, or would once the entry point is set."""
        return self.live is self.original is self.in_force or refers_to(self.live, self.entry)


class Site:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.module, _, qualname = target.partition(":")
        self.is_method = "." in qualname
        self.layers: list[Layer] = []
        # The last binding is current. Earlier ones are from before a reload, and their classes may still be in use.
        self._bindings: list[Binding] = []
        self._tables: set[Callable[[], Iterable[Table]]] = set()

    def intruder(self) -> str | None:
        """Describes the foreign function that stands where the library's own, or our entry point, should."""
        if self._is_bound():
            return None
        owner, name = owner_and_name(self.target)
        if name not in vars(owner):
            return "nothing: it has been deleted"
        live = _unwrap_descriptor(vars(owner)[name])
        return foreign_origin(live, self.module)

    def was_reloaded(self) -> bool:
        return bool(self.layers) and not self._is_bound() and self.intruder() is None

    def is_wrapped(self) -> bool:
        if not self._is_bound():
            return False
        binding = self._bindings[-1]
        return binding.live is not binding.entry and binding.live is not binding.original

    def add(self, layers: list[Layer]) -> None:
        for layer in layers:
            self._add(layer)

    def _add(self, layer: Layer) -> None:
        others = [other for other in self.layers if other is not layer]
        if isinstance(layer.patch, Replace) and any(isinstance(other.patch, Replace) for other in others):
            raise ValueError(f"two fixes replace {self.target}; one of them must edit or wrap it")
        owner, name = owner_and_name(self.target)
        was_reset = any(binding.owner is owner and binding.live is binding.original for binding in self._bindings)
        if not self._is_bound() and not was_reset:
            self._bindings.append(Binding(owner, name))
        if layer.tables is not None:
            ours = {id(function) for binding in self._bindings for function in (binding.original, binding.entry)}
            if all(ours.isdisjoint(map(id, table.values())) for table in layer.tables()):
                raise LookupError(f"another function is registered in the place of {self.target}")
            self._tables.add(layer.tables)
        self._set_layers([*others, layer])

    def remove(self, fix_id: str) -> None:
        self._set_layers([layer for layer in self.layers if layer.fix_id != fix_id])

    def swaps(self) -> Swaps:
        """What other holders of the function should hold now: the entry point, or the original again."""
        if self.layers:
            return {id(binding.original): binding.entry for binding in self._bindings}
        if self.is_wrapped():
            return {}  # The wrapper may reach the entry point through an alias, and must go on doing so.
        return {id(binding.entry): binding.original for binding in self._bindings}

    def tables(self) -> list[Table]:
        return [table for tables in self._tables for table in tables()]

    def _set_layers(self, layers: list[Layer]) -> None:
        functions = [compose(binding.original, layers) for binding in self._bindings]
        for binding, function in zip(self._bindings, functions):
            binding.switch_to(function)
        self.layers = layers

    def _is_bound(self) -> bool:
        return (
            bool(self._bindings)
            and self._bindings[-1].owner is owner_and_name(self.target)[0]
            and self._bindings[-1].is_reachable()
        )


def owner_and_name(target: Target) -> tuple[Any, str]:
    """The module or the class that has the target as an attribute, and the name of that."""
    module, _, qualname = target.partition(":")
    *classes, name = qualname.split(".")
    return functools.reduce(getattr, classes, sys.modules[module]), name


def distinct(layers: list[Layer]) -> list[Layer]:
    """One layer for each patch, however many fixes share it, and in one order whichever was applied first."""
    ordered = sorted(layers, key=lambda layer: (not isinstance(layer.patch, Replace), layer.fix_id))
    return list({layer.patch: layer for layer in ordered}.values())


def compose(function: Function, layers: list[Layer]) -> Function:
    for layer in distinct(layers):
        function = layer.code if isinstance(layer.patch, Replace) else layer.code(function)
    return function


def _unwrap_descriptor(attribute: Any) -> Any:
    return attribute.__func__ if isinstance(attribute, staticmethod | classmethod) else attribute
