"""Finds which of many boxes overlap, without comparing all pairs."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence

# The offsets and the sizes of a box, and where it starts and stops along one dimension.
Box = tuple[Sequence[int], Sequence[int]]
Span = tuple[int, int]


def overlap_candidates(wanted: Sequence[Box], held: Sequence[Box]) -> list[tuple[list[int], list[int]]]:
    """Groups of positions in `wanted`, each with the positions in `held` of every box that may overlap them.

    A group is a slab of the dimension along which `wanted` is cut most finely. Where `wanted` is no grid, all its boxes
    are one group.
    """
    slabs: dict[Span, list[int]] = {}
    slab_dim = 0
    for dim in range(len(wanted[0][0]) if wanted else 0):
        by_span: dict[Span, list[int]] = defaultdict(list)
        for position, box in enumerate(wanted):
            by_span[_span(box, dim)].append(position)
        if len(by_span) > len(slabs) and _are_disjoint(sorted(by_span)):
            slabs, slab_dim = by_span, dim
    if not slabs:
        return [(list(range(len(wanted))), list(range(len(held))))]

    spans = sorted(slabs)
    starts, stops = [start for start, _ in spans], [stop for _, stop in spans]
    candidates: list[list[int]] = [[] for _ in spans]
    for position, box in enumerate(held):
        start, stop = _span(box, slab_dim)
        for slab in range(bisect.bisect_right(stops, start), bisect.bisect_left(starts, stop)):
            candidates[slab].append(position)
    return [(slabs[span], positions) for span, positions in zip(spans, candidates)]


def _span(box: Box, dim: int) -> Span:
    offsets, sizes = box
    return offsets[dim], offsets[dim] + sizes[dim]


def _are_disjoint(spans: list[Span]) -> bool:
    return all(stop <= start for (_, stop), (start, _) in itertools.pairwise(spans))
