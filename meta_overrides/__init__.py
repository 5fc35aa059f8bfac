"""Decorators for torch's meta kernels that keep them from guarding on an unbacked size.

Importing this package changes nothing. Each decorator takes a kernel and returns the one to register in its place.
The overrides for whole families of ops are in the other modules, such as `losses` and `indexing`.
"""

from meta_overrides.copy import broadcast_source, has_internal_overlap, refuse_overlap
from meta_overrides.split import shortcut_one_chunk

__all__ = ["broadcast_source", "has_internal_overlap", "refuse_overlap", "shortcut_one_chunk"]
