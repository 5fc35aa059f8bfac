"""Tells a library's own function from one that somebody else has put in its place."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from dtensor_fixes.patching.source import install_root

# Libraries decorate their own functions with these modules' wrappers.
_WRAPPER_MODULES = frozenset({"contextlib", "functools", "warnings", "typing_extensions"})


def foreign_origin(function: Any, module: str) -> str | None:
    """Where `function` comes from, unless it and all that it wraps belong to the library of `module` or to torch."""
    packages = {module.partition(".")[0], "torch"} & sys.modules.keys()
    folders = tuple(os.path.join(install_root(package) or "", package, "") for package in packages)
    while function is not None:
        code, wrapped = getattr(function, "__code__", None), getattr(function, "__wrapped__", None)
        if code is None:
            if wrapped is None or type(function).__module__ not in _WRAPPER_MODULES:
                return f"a {type(function).__module__}.{type(function).__qualname__}"
        elif not code.co_filename.startswith(folders) and function.__globals__.get("__name__") not in _WRAPPER_MODULES:
            return f"{code.co_name} in {code.co_filename}"
        function = wrapped
    return None


def refers_to(wrapper: Any, function: Any) -> bool:
    """Whether `wrapper` holds on to `function`, as a wrapper that goes on to call it must."""
    return any(held is function for held in _reached_from(wrapper, depth=3))


def function_defined_in(module: ModuleType, name: str, attribute: Any) -> FunctionType | None:
    """The function with the code of that definition, behind whatever decorates or wraps it."""
    for held in _reached_from(attribute, depth=8):
        if isinstance(held, FunctionType) and held.__globals__ is vars(module) and held.__code__.co_name == name:
            return held if has_code_from_its_file(held) else None
    return None


def has_code_from_its_file(function: FunctionType) -> bool:
    """Not so if someone has rewritten the function's source and run that in its module."""
    return function.__code__.co_filename == function.__globals__.get("__file__")


def _reached_from(wrapper: Any, depth: int) -> Iterator[Any]:
    """From the nearest."""
    level, seen = [wrapper], {id(wrapper)}
    for _ in range(depth):
        yield from level
        level = [held for value in level for held in _held_by(value) if id(held) not in seen]
        seen.update(map(id, level))
    yield from level


def _held_by(wrapper: Any) -> list[Any]:
    if isinstance(wrapper, classmethod | property):
        return [wrapper.fget if isinstance(wrapper, property) else wrapper.__func__]
    if isinstance(wrapper, type) or not callable(wrapper):
        return []
    if not isinstance(wrapper, FunctionType):
        held = [getattr(wrapper, name, None) for name in ("func", "__wrapped__")]
        return [*held, *getattr(wrapper, "__dict__", {}).values()]
    # Only what its code names: `functools.wraps` sets `__wrapped__` on an outright replacement too.
    held = [scope.get(name) for scope in (wrapper.__globals__, vars(wrapper)) for name in wrapper.__code__.co_names]
    held += [*(wrapper.__defaults__ or ()), *(wrapper.__kwdefaults__ or {}).values()]
    for cell in wrapper.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            held.append(cell.cell_contents)
    return held
