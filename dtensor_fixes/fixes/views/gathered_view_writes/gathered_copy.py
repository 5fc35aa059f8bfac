"""One redistributed copy that views were taken of, and where its elements lie in its base."""

import functools
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.fixes.views.gathered_view_writes.memory import (
    WeakTensor,
    example_of,
    is_plain_tensor,
    past_collective,
    region_of,
    storage_of,
    version_of,
)
from dtensor_fixes.fixes.views.gathered_view_writes.regions import (
    Region,
    box_around,
    box_of,
    region_of_range,
    regions_overlap,
)
from dtensor_fixes.geometry import Run, shard_runs
from dtensor_fixes.sharding.strided_layout import MeshCut, cuts_at, mesh_cuts


class Footprint(NamedTuple):
    """What a tensor covers of the first base, in terms that give the same answers on all ranks.

    For `w[3, :2]` of a row-sharded `w`, that is the first two columns of all local rows, and global row 3.
    """

    local_bytes: Region | None  # None if it cannot be told
    sharded: dict[Hashable, Region]  # the global indices along sharded dimensions

    def overlaps(self, other: "Footprint") -> bool:
        if self.local_bytes is None or other.local_bytes is None:
            return True
        shared = self.sharded.keys() & other.sharded.keys()
        if not all(regions_overlap(self.sharded[dim], other.sharded[dim]) for dim in shared):
            return False
        return regions_overlap(self.local_bytes, other.local_bytes)


def footprint_in_base(local: torch.Tensor) -> Footprint:
    region = region_of(local)
    return Footprint(region and region.in_bytes(local.element_size()), {})


class GatheredCopy:
    """`parent` is the copy that `base` is a view of, as when `w[1:][:, 2:]` gathers over two mesh dimensions."""

    def __init__(
        self,
        view_op: torch._ops.OpOverload,
        base: torch.Tensor,
        base_spec: DTensorSpec,
        copy: torch.Tensor,
        spec: DTensorSpec,
        parent: "GatheredCopy | None",
        tracer: object,
    ) -> None:
        base, copy = past_collective(base), past_collective(copy)
        self.view_op, self.base_spec, self.spec = view_op, base_spec, spec
        self.parents: list[GatheredCopy] = [parent, *parent.parents] if parent else []
        self.tracer, self.is_eager = tracer, not tracer and is_plain_tensor(base) and is_plain_tensor(copy)
        self.base, self.copy = WeakTensor(base, bool(tracer)), WeakTensor(copy, bool(tracer))
        self.itemsize = copy.element_size()
        base_storage = storage_of(base)
        self._base_size = None if tracer else base_storage.nbytes()
        self._kept = base_storage if parent else None  # a copy in the middle of a chain has no other owner
        self._base_tensor, self._base_version = weakref.ref(base), version_of(base)
        self.root: int = parent.root if parent else base_storage._cdata  # the id of the first base's storage
        self._backward_step = _backward_step()
        self.is_refused_by_stock = self.is_known_to_have_base = False
        self.views: dict[int, None] = {}  # the ids of their local tensors
        self.writes_seen = 0
        self.watcher: object = None  # a weak reference, whose callback is of use only while it is kept

    @functools.cached_property
    def shape(self) -> list[Any]:
        return list(map(example_of, self.spec.shape))

    @property
    def chain(self) -> list["GatheredCopy"]:
        return [self, *self.parents]

    def has_base(self) -> bool:
        """FSDP frees a storage by resizing it."""
        if self._base_size is None:
            return True
        storage = self.base.live_storage()
        return storage is not None and storage.nbytes() >= self._base_size

    def is_over(self) -> bool:
        """A view that a backward formula took, as that of `cat` does, is a gradient like any other afterwards."""
        return self._backward_step not in (None, _backward_step())

    def own_indices(self, local: torch.Tensor) -> dict[Hashable, range]:
        """The global indices that a part of the base's local tensor spans, where that is less than the whole shard."""
        region, base = region_of(local), self.base.region
        if not self.is_located() or region is None or base is None or local.element_size() != self.itemsize:
            return {}
        box = box_of(region, base) if base.offset <= region.offset and region.last <= base.last else None
        mesh, indices = self.spec.mesh, {}
        for dim, (cuts, _) in self.cuts.items() if box is not None else ():
            runs = shard_runs(self.shape[dim], cuts_at(cuts, mesh.shape, mesh.get_coordinate()))
            if cuts and len(runs) == 1 and len(own := box[dim]) < base.sizes[dim]:  # type: ignore[index]
                first = runs[0].start
                indices[_name_of_dim(cuts, self.shape[dim])] = range(first + own.start, first + own.stop, own.step)
        return indices

    def has_unseen_change(self) -> bool:
        """Whether the base's local tensor has been written to directly. DTensor's ops leave its version alone."""
        return any(version_of(link._base_tensor()) not in (None, link._base_version) for link in self.chain)

    def mirrors(self, other: "GatheredCopy") -> bool:
        """Whether two copies from one base hold the same elements at the same places."""
        layouts = [[link._layout() for link in record.chain] for record in (self, other)]
        return self.is_located() and self.tracer is other.tracer and layouts[0] == layouts[1]

    def is_located(self) -> bool:
        """Whether the regions say where each element lies, all along the chain."""
        return all(
            link.copy.region and link.base.region and link.itemsize == self.itemsize and None not in link.shape
            for link in self.chain
        )

    def _layout(self) -> tuple[object, ...]:
        return self.base.region, self.base.flags, self.base_spec.placements, self.copy.region, self.spec.placements

    def footprint_of(self, local: torch.Tensor) -> Footprint:
        region = region_of(local) if local.element_size() == self.itemsize else self.copy.region
        if region is None or not self.is_located():
            return Footprint(None, {})
        sharded: dict[Hashable, range] = {}
        for link in self.chain:
            assert link.copy.region is not None and link.base.region is not None
            box, in_copy, sharded = box_around(region, link.copy.region), sharded, {}
            for dim, (before, after) in link.cuts.items():
                length = link.shape[dim]
                if after:
                    box[dim] = in_copy.get(_name_of_dim(after, length), range(length))
                if before:
                    sharded[_name_of_dim(before, length)], box[dim] = box[dim], range(link.base.region.sizes[dim])
            region = link.base.region.part(box)
        indices = {dim: region_of_range(taken) for dim, taken in sharded.items()}
        return Footprint(region.in_bytes(self.itemsize), indices)

    @functools.cached_property
    def cuts(self) -> dict[int, tuple[list[MeshCut], list[MeshCut]]]:
        """For each dimension that the base or the copy shards, the cuts of both."""
        mesh_shape, ndim = self.spec.mesh.shape, self.spec.ndim
        before, after = (mesh_cuts(spec.placements, mesh_shape, ndim) for spec in (self.base_spec, self.spec))
        return {dim: (before.get(dim, []), after.get(dim, [])) for dim in sorted({*before, *after})}

    @functools.cached_property
    def holds_own_shard(self) -> bool:
        """Whether each rank finds its part of the base in its part of the copy. After an all-to-all it does not."""
        pairs = zip(self.base_spec.placements, self.spec.placements)
        if any(after.is_partial() and after != before for before, after in pairs):
            return False
        return all(before[: len(after)] == after for before, after in self.cuts.values())

    @functools.cached_property
    def own_runs(self) -> dict[int, list[Run]]:
        """The indices that this rank has of the base, along each dimension that the copy cuts otherwise.

        They are indices of the local copy if that holds them, and else global ones.
        """
        assert self.copy.region is not None
        mesh, runs = self.spec.mesh, {}
        for dim, (before, after) in self.cuts.items():
            if before == after:
                continue
            if self.holds_own_shard:
                length, cuts = self.copy.region.sizes[dim], before[len(after) :]
            else:
                length, cuts = self.shape[dim], before
            runs[dim] = shard_runs(length, cuts_at(cuts, mesh.shape, mesh.get_coordinate()))
        return runs


def _backward_step() -> tuple[int, int] | None:
    node = torch._C._current_autograd_node()
    return None if node is None else (torch._C._current_graph_task_id(), node._sequence_nr())


def _name_of_dim(cuts: list[MeshCut], length: int) -> Hashable:
    """Views of one tensor can number a sharded dimension differently, but the same ranks cut it."""
    return length, *(cut.mesh_dim for cut in cuts)
