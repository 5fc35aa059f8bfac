"""Which indices of one tensor dimension a shard holds.

Integer arithmetic only: no tensor is built and no symbol is created. Sizes, factors and ranks may be SymInts,
backed or unbacked, except in `shard_runs`, whose result is a list.

Nine rows under `Cut(chunks=4, rank=1, factor=2)`:

    groups   [0 1   2 3   4    ]   [5   6   7   8]      torch.chunk(2)
    chunks   [0 1] [2 3] [4] [ ]   [5] [6] [7] [8]      torch.chunk(4) of each group
    shard          [2 3]               [6]              size 3, first index 2, two runs
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

__all__ = [
    "Cut",
    "Groups",
    "Integer",
    "Run",
    "chunk_of",
    "cut_order",
    "depends_on_data",
    "divides",
    "first_index",
    "shard_runs",
    "shard_size",
    "size_and_first_index",
    "split_into_groups",
]

# An int or a SymInt. SymInt's operators are mostly untyped, so the union would need a cast on every line.
Integer: TypeAlias = Any


class Cut(NamedTuple):
    """What one mesh dimension does: split into `factor` groups, chunk each group, keep chunk `rank` of each.

    A factor of 1 is a plain `Shard`. Both splits follow `torch.chunk`, so trailing parts may be short or empty.
    """

    chunks: Integer
    rank: Integer
    factor: Integer = 1


class Run(NamedTuple):
    """Consecutive indices."""

    start: Integer
    length: Integer


class Groups(NamedTuple):
    """The outcome of a cut's first split: `full` groups of `length` indices, then one of `rest` indices."""

    full: Integer
    length: Integer
    rest: Integer


def shard_size(size: Integer, cuts: Sequence[Cut]) -> Integer:
    """How many of `size` indices are left after `cuts`, each applied to the result of the one before."""
    for cut in cuts:
        if _is_plain(cut):
            size = chunk_of(size, cut).length
        else:
            groups = split_into_groups(size, cut.factor)
            size = groups.full * chunk_of(groups.length, cut).length + chunk_of(groups.rest, cut).length
    return size


def first_index(size: Integer, cuts: Sequence[Cut], *, if_empty: Integer) -> Integer:
    """The first index left after `cuts`, or `if_empty` when none is."""
    return size_and_first_index(size, cuts, if_empty=if_empty)[1]


def size_and_first_index(size: Integer, cuts: Sequence[Cut], *, if_empty: Integer) -> tuple[Integer, Integer]:
    """`shard_size` and `first_index` in one pass."""
    length, index = _size_and_first_index(size, cuts)
    return length, _if_positive(length, index, if_empty)


def shard_runs(size: int, cuts: Sequence[Cut]) -> list[Run]:
    """The indices left after `cuts`, in ascending order (which is the shard's own), as the fewest non-empty runs."""
    runs = [Run(0, size)] if size else []
    for cut in cuts:
        groups = split_into_groups(size, cut.factor)
        lengths = [groups.length] * groups.full + [groups.rest]
        chunks = [chunk_of(length, cut) for length in lengths]
        kept = [Run(group * groups.length + start, length) for group, (start, length) in enumerate(chunks)]
        runs = _take_positions(runs, kept)
        size = sum(run.length for run in runs)
    return runs


def cut_order(chunks: Sequence[int], factors: Sequence[Integer]) -> list[int] | None:
    """The order of plain cuts that `factors` stand for, or None if they interleave.

    Both arguments have one entry per mesh dimension that shards the tensor dimension,
    and the result lists positions in them. A factor equal to the number of shards that
    later mesh dimensions make means "cut after those": FSDP over two-way TP has the
    factors (2, 1) and the order [1, 0].
    """
    order: list[int] = []
    for position in reversed(range(len(chunks))):
        shards, earlier = 1, 0
        while not is_known(shards == factors[position]):
            if earlier == len(order):
                return None
            shards *= chunks[order[earlier]]
            earlier += 1
        order.insert(earlier, position)
    return order


def divides(parts: Integer, size: Integer) -> bool:
    """Whether `size` is a multiple of `parts`. Guards on a backed size; False where the answer depends on data."""
    return is_known(size % parts == 0)


def split_into_groups(size: Integer, factor: Integer) -> Groups:
    """The groups that `torch.chunk(factor)` makes of `size` indices, empty ones aside."""
    if divides(factor, size):
        return Groups(factor, size // factor, 0)
    length = larger((size + factor - 1) // factor, 1)
    return Groups(size // length, length, size % length)


def chunk_of(size: Integer, cut: Cut) -> Run:
    """The part of one group of `size` indices that `cut` keeps."""
    if divides(cut.chunks, size):
        return Run(size // cut.chunks * cut.rank, size // cut.chunks)
    length = (size + cut.chunks - 1) // cut.chunks
    start = length * cut.rank
    return Run(smaller(size, start), larger(0, smaller(size, start + length) - start))


def _is_plain(cut: Cut) -> bool:
    return isinstance(cut.factor, int) and cut.factor == 1


def _size_and_first_index(size: Integer, cuts: Sequence[Cut]) -> tuple[Integer, Integer]:
    if not cuts:
        return size, 0
    cut, later = cuts[0], cuts[1:]
    if _is_plain(cut):
        chunk = chunk_of(size, cut)
        length, index = _size_and_first_index(chunk.length, later)
        return length, chunk.start + index
    length, index = _size_and_first_index(shard_size(size, [cut]), later)
    return length, _index_before_cut(index, size, cut)


def _index_before_cut(index: Integer, size: Integer, cut: Cut) -> Integer:
    """Where the shard's element `index` was among the `size` elements that were cut."""
    groups = split_into_groups(size, cut.factor)
    chunk = chunk_of(groups.length, cut)
    length = larger(chunk.length, 1)
    in_full_group = index // length * groups.length + chunk.start + index % length
    # A rank can get nothing from the full groups and still a part of the shorter last one.
    from_full_groups = groups.full * chunk.length
    in_rest = groups.full * groups.length + chunk_of(groups.rest, cut).start + index - from_full_groups
    return _if_positive(larger(from_full_groups - index, 0), in_full_group, in_rest)


def _take_positions(runs: list[Run], positions: list[Run]) -> list[Run]:
    """The indices found at the ascending `positions` when `runs` are laid end to end."""
    taken: list[Run] = []
    current, passed = 0, 0  # runs[current] begins at position `passed`
    for position, wanted in positions:
        while wanted:
            while position >= passed + runs[current].length:
                passed += runs[current].length
                current += 1
            start = runs[current].start + position - passed
            length = min(wanted, passed + runs[current].length - position)
            if taken and taken[-1].start + taken[-1].length == start:
                taken[-1] = Run(taken[-1].start, taken[-1].length + length)
            else:
                taken.append(Run(start, length))
            position, wanted = position + length, wanted - length
    return taken


def _if_positive(count: Integer, positive: Integer, zero: Integer) -> Integer:
    """Choose by a count that is not negative, in arithmetic where a branch would depend on data."""
    if is_known(count > 0):
        return positive
    return zero + (positive - zero) * smaller(count, 1)


# The functions below import torch only on meeting a symbolic value, whose owner has imported it already.


def depends_on_data(size: Integer) -> bool:
    """Whether `size` has an unbacked symbol, on which nothing can guard."""
    if isinstance(size, int):
        return False
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

    return has_free_unbacked_symbols(size)


def is_known(condition: Any) -> bool:
    """Whether `condition` holds. Guards on a backed size; False where the answer depends on data."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def smaller(a: Integer, b: Integer) -> Integer:
    """`min`, with a guard where one is possible."""
    # Before 2.13, tracing cannot rebuild a size that contains Min or Max.
    if is_known(a <= b):
        return a
    if is_known(b < a):
        return b
    from torch import sym_min

    return sym_min(a, b)


def larger(a: Integer, b: Integer) -> Integer:
    """`max`, with a guard where one is possible."""
    if is_known(a >= b):
        return a
    if is_known(b > a):
        return b
    from torch import sym_max

    return sym_max(a, b)
