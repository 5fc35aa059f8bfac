"""What `_StridedShard.local_shard_size_and_offset` returns beside the shard's size."""

from enum import IntEnum


class OffsetMode(IntEnum):
    """The values are those of torch's own enum, where it has one, so either can be passed for the other."""

    FIRST = 0
    """The first index that the shard holds, or -1 if it is empty."""

    ALL = 1
    """Every index that the shard holds, as a list."""

    NONE = 2
    """None, for callers that need only the size."""
