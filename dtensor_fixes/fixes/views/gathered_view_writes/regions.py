"""Which elements of a storage a view reaches. Integer arithmetic only."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

# The indices that a view takes from each dimension of a tensor, as `w[1:3, ::2]` does.
Box: TypeAlias = list[range]


class Region(NamedTuple):
    """The arguments of `as_strided`.

    A size of 0 counts as 1 in every comparison, so that a rank with an empty shard decides as the others do.
    """

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def last(self) -> int:
        return self.offset + sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides) if size)

    def part(self, box: Box) -> "Region":
        strides = tuple(indices.step * stride for indices, stride in zip(box, self.strides))
        offset = self.offset + sum(indices.start * stride for indices, stride in zip(box, self.strides))
        return Region(tuple(map(len, box)), strides, offset)

    def in_bytes(self, itemsize: int) -> "Region":
        strides = (*(stride * itemsize for stride in self.strides), 1)
        return Region((*self.sizes, itemsize), strides, self.offset * itemsize)

    def outermost_first(self) -> list[int]:
        """The dimensions that have more than one index."""
        return sorted((dim for dim, size in enumerate(self.sizes) if size > 1), key=lambda dim: -self.strides[dim])


def region_of_range(indices: range) -> Region:
    return Region((len(indices),), (indices.step,), indices.start)


def regions_overlap(a: Region, b: Region) -> bool:
    """They do if steps forward from the start of `a` and steps back from the end of `b` can meet."""
    most_steps: dict[int, int] = defaultdict(int)
    for size, stride in zip(a.sizes + b.sizes, a.strides + b.strides):
        if size > 1 and stride:
            most_steps[stride] += size - 1
    return _can_cover(b.last - a.offset, sorted(most_steps.items(), reverse=True))


def _can_cover(distance: int, steps: list[tuple[int, int]]) -> bool:
    """`steps` has each stride, from the longest, with how often it may be taken."""
    if not steps:
        return distance == 0
    if distance % math.gcd(*(stride for stride, _ in steps)):
        return False
    (stride, most), *shorter = steps
    reach_of_shorter = sum(stride * most for stride, most in shorter)
    fewest = max(0, -((reach_of_shorter - distance) // stride))
    counts = range(fewest, min(most, distance // stride) + 1)
    return any(_can_cover(distance - count * stride, shorter) for count in counts)


def box_of(view: Region, whole: Region) -> Box | None:
    """The box of `whole` that has the elements of `view`. A diagonal has none, nor has `w.view(-1)[2:-2]`."""
    box = [range(start, start + 1) for start in _coordinates(view.offset, whole)]
    dims = whole.outermost_first()
    for view_dim in reversed(view.outermost_first()):
        size, stride = view.sizes[view_dim], view.strides[view_dim]
        while size > 1 and stride:
            dim = next((dim for dim in dims if 0 < whole.strides[dim] <= stride), None)
            if dim is None or stride % whole.strides[dim]:
                return None
            step, so_far, length = stride // whole.strides[dim], box[dim], whole.sizes[dim]
            if len(so_far) > 1 and step != len(so_far) * so_far.step:
                return None
            box[dim] = range(so_far.start, length, so_far.step if len(so_far) > 1 else step)[: len(so_far) * size]
            taken, rest = divmod(len(box[dim]), len(so_far))
            # What does not fit goes on in the next dimension, at the same indices of this one.
            if taken < size and (taken == 1 or rest or size % taken or taken * step != length):
                return None
            size, stride = size // taken, stride * taken
    return box


def box_around(view: Region, whole: Region) -> Box:
    if (box := box_of(view, whole)) is not None:
        return box
    box = [range(size) for size in whole.sizes]
    first, last = _coordinates(view.offset, whole), _coordinates(view.last, whole)
    for dim in whole.outermost_first():
        box[dim] = range(first[dim], last[dim] + 1)
        if first[dim] != last[dim]:
            break
    return box


def _coordinates(position: int, whole: Region) -> list[int]:
    coordinates, rest = [0] * len(whole.sizes), position - whole.offset
    for dim in whole.outermost_first():
        if whole.strides[dim]:
            coordinates[dim] = min(rest // whole.strides[dim], whole.sizes[dim] - 1)
            rest -= coordinates[dim] * whole.strides[dim]
    return coordinates


class Intervals:
    """Items that are found by where they lie on a line, in a time that does not grow with those that lie elsewhere.

    An item goes into the cell in which it starts, on the finest grid whose cells are as long as it is.
    """

    def __init__(self) -> None:
        self._grids: dict[int, dict[int, dict[Hashable, None]]] = defaultdict(dict)

    def add(self, item: Hashable, span: Region) -> None:
        level = (span.last - span.offset).bit_length()
        self._grids[level].setdefault(span.offset >> level, {})[item] = None

    def remove(self, item: Hashable, span: Region) -> None:
        level = (span.last - span.offset).bit_length()
        cells, number = self._grids[level], span.offset >> level
        del cells[number][item]
        if not cells[number]:
            del cells[number]

    def near(self, span: Region | None) -> list[dict[Hashable, None]]:
        """The cells with the items that overlap `span`, and a few beside them; or all cells."""
        found: list[dict[Hashable, None]] = []
        for level, cells in list(self._grids.items()):
            numbers = range((span.offset >> level) - 1, (span.last >> level) + 1) if span else None
            if numbers is None or len(numbers) >= len(cells):
                found += cells.values()
            else:
                found += filter(None, map(cells.get, numbers))
        return found
