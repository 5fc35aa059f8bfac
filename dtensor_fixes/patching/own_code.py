"""The project's own modules, as seen by Dynamo and by compile caches."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from dtensor_fixes.patching.source import install_root
from dtensor_fixes.patching.torch_state import keep_dynamo_out

PACKAGES = ("dtensor_fixes", "fx_partition", "meta_overrides")


def is_own(module: str | None) -> bool:
    return (module or "").partition(".")[0] in PACKAGES


@functools.cache
def hide_from_dynamo(module: str) -> None:
    """Keeps Dynamo out of the functions and methods of `module`, and of the project's modules that it imports from."""
    for value in list(vars(sys.modules[module]).values()):
        if not isinstance(value, FunctionType | type):
            continue
        if value.__module__ == module:
            for function in _functions_of(value):
                keep_dynamo_out(function)
        elif is_own(value.__module__):
            hide_from_dynamo(value.__module__)


def _functions_of(value: Callable[..., Any]) -> Iterator[FunctionType]:
    for member in vars(value).values() if isinstance(value, type) else [value]:
        function = inspect.unwrap(member.fget if isinstance(member, property) else member)  # type: ignore[arg-type]
        if isinstance(function, FunctionType) and function.__globals__["__name__"] == value.__module__:
            yield function


@functools.cache
def source_digest() -> str:
    digest = hashlib.sha256()
    for package in PACKAGES:
        for folder, _, names in sorted(os.walk(os.path.join(install_root(package) or "", package))):
            for name in sorted(names):
                if name.endswith((".py", ".json")):
                    with open(os.path.join(folder, name), "rb") as file:
                        digest.update(file.read())
    return digest.hexdigest()
