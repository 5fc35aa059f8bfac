"""Finds objects that nothing else leads to, among those that the garbage collector knows."""

import gc
from collections.abc import Iterable
from itertools import chain, compress, starmap
from typing import Any


def objects_of(types: Iterable[type]) -> list[Any]:
    """By exact type, since `isinstance` would wake proxies and lazy modules.

    No other thread may run while all objects are listed. A tuple that it is still building would have a second
    reference, and resizing that tuple would raise SystemError. So the three steps are lazy, and run in one call into C.
    """
    type_ids = set(map(id, types))  # A metaclass may hash in Python.
    everything: list[Any] = []
    fill: Iterable[Any] = filter(None, map(everything.extend, starmap(gc.get_objects, [()])))
    pick = compress(everything, map(type_ids.__contains__, map(id, map(type, everything))))
    release: Iterable[Any] = filter(None, starmap(everything.clear, [()]))
    return list(chain(fill, pick, release))
