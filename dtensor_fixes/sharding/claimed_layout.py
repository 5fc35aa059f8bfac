"""What a tensor claims about itself: its size, and which part of it each rank holds."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from dtensor_fixes.geometry import Cut, shard_runs, shard_size
from dtensor_fixes.sharding.labels import label_of_placements
from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.strided_layout import has_strided_shard, mesh_cuts, split_factor_of


class LayoutCut(NamedTuple):
    dim: int
    mesh_dim: int
    factor: int


class Layout(NamedTuple):
    """A plain tensor counts as replicated, as it does for DTensor's ops."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    mesh_shape: tuple[int, ...]
    # In the order in which they apply.
    cuts: tuple[LayoutCut, ...]
    placements: tuple[Placement, ...]
    # The placements in short, or "plain".
    label: str

    @property
    def reductions(self) -> list[str | None]:
        """For each mesh dimension, the reduction that is pending on it, if any."""
        return list(map(pending_reduction, self.placements))

    @property
    def is_replicated(self) -> bool:
        return not self.cuts and not any(self.reductions)

    def local_shape(self, coordinate: Sequence[int]) -> tuple[int, ...]:
        return tuple(shard_size(size, self._cuts_of(dim, coordinate)) for dim, size in enumerate(self.shape))

    def shard_coordinates(self) -> Iterator[tuple[int, ...]]:
        """One rank's for each distinct shard."""
        cutting = {cut.mesh_dim for cut in self.cuts}
        return itertools.product(*(range(size if n in cutting else 1) for n, size in enumerate(self.mesh_shape)))

    def boxes(self, coordinate: Sequence[int]) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """The rectangular parts of a rank's shard: where each is in the full tensor, and where in the local one."""
        edges = []
        for dim, size in enumerate(self.shape):
            runs = shard_runs(size, self._cuts_of(dim, coordinate))
            starts = itertools.accumulate((run.length for run in runs), initial=0)
            edges.append([(slice(at, at + n), slice(start, start + n)) for (at, n), start in zip(runs, starts)])
        for box in itertools.product(*edges):
            yield tuple(edge[0] for edge in box), tuple(edge[1] for edge in box)

    def _cuts_of(self, dim: int, coordinate: Sequence[int]) -> list[Cut]:
        return [Cut(self.mesh_shape[n], coordinate[n], factor) for cut_dim, n, factor in self.cuts if cut_dim == dim]


def layout_of(tensor: torch.Tensor, mesh: DeviceMesh) -> Layout:
    is_on_mesh = isinstance(tensor, DTensor) and tensor.device_mesh == mesh
    placements = tensor.placements if is_on_mesh else [Replicate()] * mesh.ndim
    return Layout(
        tuple(tensor.shape),
        tuple(tensor.stride()),
        tensor.dtype,
        tuple(mesh.shape),
        _cuts_in_order(tensor) if is_on_mesh else (),
        tuple(placements),
        label_of(tensor),
    )


def label_of(tensor: torch.Tensor) -> str:
    return label_of_placements(tensor.placements) if isinstance(tensor, DTensor) else "plain"


def largest_shard(layout: Layout) -> int:
    """The first chunk of a cut is never the shorter one."""
    return math.prod(layout.local_shape([0] * len(layout.mesh_shape)))


def _cuts_in_order(tensor: DTensor) -> tuple[LayoutCut, ...]:
    spec = tensor._spec
    # From 2.10 a spec can name an order of its own. Left to right is only the default, and says nothing.
    order = getattr(spec, "shard_order", None) or ()
    # On 2.10 the order of a strided spec only repeats what its split factors say.
    is_in_factors = getattr(spec, "use_strided_shard_as_shard_order", has_strided_shard(spec.placements))
    if not is_in_factors and any(list(entry.mesh_dims) != sorted(entry.mesh_dims) for entry in order):
        cuts = [(entry.tensor_dim, n) for entry in order for n in entry.mesh_dims]
        return tuple(LayoutCut(dim, n, split_factor_of(spec.placements[n])) for dim, n in cuts)
    by_dim = mesh_cuts(spec.placements, spec.mesh.shape, tensor.ndim)
    return tuple(LayoutCut(dim, n, split_factor_of(how)) for dim, its_cuts in by_dim.items() for n, how in its_cuts)
