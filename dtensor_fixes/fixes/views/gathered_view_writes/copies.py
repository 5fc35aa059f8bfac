"""Keeps track of the views of gathered copies, and tells them and their bases of each other's writes.

A copy is known by its storage, which every view of it shares, `.data` and `.detach()` included. A view is known by its
local tensor. Whether a write reaches a view depends on those two alone, so it does not matter which other views a
rank still has. No base is kept alive for longer than on stock.
"""

import dataclasses
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Partial
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from dtensor_fixes.fixes.views.gathered_view_writes.gathered_copy import Footprint, GatheredCopy, footprint_in_base
from dtensor_fixes.fixes.views.gathered_view_writes.memory import storage_id_of, storage_of, tracer_of
from dtensor_fixes.fixes.views.gathered_view_writes.regions import Intervals, Region, region_of_range
from dtensor_fixes.fixes.views.gathered_view_writes.stale import make_stale
from dtensor_fixes.fixes.views.gathered_view_writes.write_back import (
    can_tell_what_was_written,
    copy_between,
    leaves_repeats_behind,
    needs_no_collective,
    write_back,
)
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import contiguous_spec, replicated
from dtensor_fixes.sharding.writes import into_placements

_TO_WRITE_ALONE = "To write to the view alone, clone() it first."


@dataclasses.dataclass(eq=False)
class LiveView:
    local: "weakref.ref[torch.Tensor]"
    record: GatheredCopy
    index: "ViewsOfBase"
    footprint: Footprint | None = None  # worked out at the first write, which most views never see


class ViewsOfBase:
    """The live views of all copies of one storage, indexed so that a write looks only at those near it."""

    def __init__(self) -> None:
        self.copies = 0
        self.writes = 0
        self._unindexed: dict[LiveView, None] = {}
        # For the views that have the same axes, where they lie on each.
        self._indexes: dict[tuple[Hashable, ...], dict[Hashable, Intervals]] = {}

    def add(self, view: LiveView) -> None:
        self._unindexed[view] = None

    def remove(self, view: LiveView) -> None:
        self._unindexed.pop(view, None)
        if view.footprint is not None:
            spans = _spans_of(view.footprint)
            for axis, span in spans.items():
                self._indexes[tuple(spans)][axis].remove(view, span)

    def overlapping(self, written: Footprint) -> list[LiveView]:
        while self._unindexed:
            self._index(self._unindexed.popitem()[0])
        spans = _spans_of(written)
        near: list[Any] = []
        for index in list(self._indexes.values()):
            # The rows w[n] differ along a sharded dimension, and the slices x[n][:4] in their local bytes.
            choices = [intervals.near(spans.get(axis)) for axis, intervals in index.items()]
            for cell in min(choices, key=lambda cells: sum(map(len, cells))):
                near.extend(cell)
        return [view for view in near if not view.record.is_over() and view.footprint.overlaps(written)]

    def _index(self, view: LiveView) -> None:
        if (local := view.local()) is not None:
            view.footprint = view.record.footprint_of(local)
            spans = _spans_of(view.footprint)
            for axis, span in spans.items():
                self._indexes.setdefault(tuple(spans), defaultdict(Intervals))[axis].add(view, span)


def _spans_of(footprint: Footprint) -> dict[Hashable, Region]:
    if footprint.local_bytes is None:
        return {"unknown": Region((), (), 0)}
    return {"local bytes": footprint.local_bytes, **footprint.sharded}


class GatheredCopies:
    def __init__(self) -> None:
        self.by_storage: dict[int | None, GatheredCopy] = {}
        self.by_base: dict[int | None, ViewsOfBase] = {}
        self._views: dict[int, LiveView] = {}  # by the id of the local tensor

    def __contains__(self, local: torch.Tensor) -> bool:
        return storage_id_of(local) in self.by_storage

    def concern(self, local: torch.Tensor) -> bool:
        """Whether `local` is part of a copy, or of the base of one."""
        storage = storage_id_of(local)
        return storage in self.by_storage or storage in self.by_base

    def add(
        self,
        view_op: torch._ops.OpOverload,
        base: torch.Tensor,
        copy: torch.Tensor,
        base_spec: DTensorSpec,
        spec: DTensorSpec,
        is_refused_by_stock: bool,
    ) -> None:
        storage, tracer = storage_of(copy), tracer_of(copy)
        key, base_key = storage._cdata, storage_id_of(base)
        if key == base_key or (tracer is None and storage.device.type == "meta"):
            return  # it is no copy, or has no values
        record = GatheredCopy(view_op, base, base_spec, copy, spec, self.by_storage.get(base_key), tracer)
        views = self.by_base.setdefault(record.root, ViewsOfBase())
        views.copies += 1
        record.writes_seen, record.is_refused_by_stock = views.writes, is_refused_by_stock
        self.by_storage[key] = record
        # Usually it goes with its last view. But the op may fail before there is one.
        record.watcher = weakref.ref(tracer or storage, lambda _: self._forget_copy(self.by_storage.get(key)))

    def track(self, local: torch.Tensor) -> None:
        """To be told of every local tensor that may be a new view of a copy."""
        record, key = self.by_storage.get(storage_id_of(local)), id(local)
        if record is not None and key not in self._views:
            index = self.by_base[record.root]
            view = self._views[key] = LiveView(weakref.ref(local, lambda _: self._forget_view(key)), record, index)
            record.views[key] = None
            index.add(view)

    def check_is_current(self, local: torch.Tensor) -> None:
        """The version does not say which elements have changed, so a view that works on stock is left alone."""
        record = self.by_storage.get(storage_id_of(local))
        if record is not None and record.is_refused_by_stock and record.has_unseen_change():
            raise RuntimeError(_stale_message(record))

    def follow_writes(self, written: Sequence[torch.Tensor]) -> None:
        """To be told of the local tensors that one op has written to."""
        ids = set(map(id, written))
        for local in written:
            storage = storage_id_of(local)
            if (record := self.by_storage.get(storage)) is not None and record.is_over():
                self._forget_copy(record)
            elif record is not None:
                self._follow_write_to_copy(local, record, ids)
            elif (views := self.by_base.get(storage)) is not None:
                views.writes += 1
                overlapping = views.overlapping(footprint_in_base(local))
                _refuse_overlapping_writes(overlapping, ids)
                for view in overlapping:
                    self._leave_behind(view)

    def follow_local_write(self, local: torch.Tensor, whole_view: torch.Tensor) -> None:
        """`local` is a part of the local tensor `whole_view`. Each rank may write to another part, or to none."""
        storage = storage_id_of(local)
        if (record := self.by_storage.get(storage)) is None:
            if (views := self.by_base.get(storage)) is not None:
                self._follow_write_to_shard(local, views)
            return
        if needs_no_collective(record.chain) or record.is_over():
            self.follow_writes([local])
            return
        if not record.chain[-1].has_base():
            return  # A rank that still has it waits in vain below, and starts no collective.
        what = f"a write to the local tensor of a view from {record.view_op}"
        meet_before_collective("gathered-view-writes", what, [record.spec], _TO_WRITE_ALONE, every_time=True)
        self.follow_writes([whole_view])

    def detach_from_freed_base(self, local: torch.Tensor) -> None:
        """For a parameter. It is written to for as long as the job runs, so it pays to ask the other ranks once."""
        record = self.by_storage.get(storage_id_of(local))
        if record is None or not record.is_eager or needs_no_collective(record.chain) or record.is_known_to_have_base:
            return
        mesh = record.spec.mesh
        terms = contiguous_spec(mesh, [Partial()] * mesh.ndim, [1], torch.float32)
        has_base = local.new_full([1], record.chain[-1].has_base(), dtype=torch.float32)
        record.is_known_to_have_base = bool(into_placements(has_base, terms, replicated(terms)).item())
        if not record.is_known_to_have_base:
            self._forget_copy(record)

    def note_unseen_write(self, local: torch.Tensor) -> None:
        """For a write that is still to come."""
        record = self.by_storage.get(storage_id_of(local))
        if record is None:
            self.follow_writes([local])
        elif record.has_base() and not record.is_over():
            raise RuntimeError(
                "gathered-view-writes: a write from compiled code cannot reach the base of this view. "
                f"{record.view_op} had to redistribute the base from {record.base_spec.placements}. Pass the base in "
                "and take the view inside, or clone it."
            )

    def _follow_write_to_shard(self, local: torch.Tensor, views: ViewsOfBase) -> None:
        """Unlike the view of a DTensor, a part of a local tensor need not span the sharded dimensions."""
        views.writes += 1
        written = footprint_in_base(local)
        for view in views.overlapping(written):
            own = {dim: region_of_range(indices) for dim, indices in view.record.chain[-1].own_indices(local).items()}
            if view.footprint is not None and view.footprint.overlaps(written._replace(sharded=own)):
                self._leave_behind(view)

    def _follow_write_to_copy(self, local: torch.Tensor, record: GatheredCopy, written_ids: set[int]) -> None:
        views = self.by_base[record.root]
        has_missed_writes = any(link.writes_seen != views.writes for link in record.chain)
        # A view that is tracked is current, though the rest of its copy need not be.
        is_precise = id(local) in self._views and can_tell_what_was_written(record, local)
        if record.has_unseen_change() or (has_missed_writes and not is_precise):
            raise RuntimeError(_stale_message(record))
        note_move(
            "gathered-view-writes", record.view_op, record.spec, record.base_spec, "a write to the view is carried back"
        )
        up_to_date = [] if leaves_repeats_behind(record) else record.chain
        overlapping = views.overlapping(record.footprint_of(local))
        others = [view for view in overlapping if view.record not in up_to_date and view.local() is not local]
        _refuse_overlapping_writes(others, written_ids)
        if record.is_eager and not needs_no_collective(record.chain):
            meet_before_collective(
                "gathered-view-writes",
                f"a write to a view from {record.view_op}",
                [record.spec],
                _TO_WRITE_ALONE,
                depth=1,
            )
        changed = write_back(record, local, has_missed_writes)
        views.writes += 1
        for link in record.chain:
            link.writes_seen += 1
        twins = {view.record for view in others if is_precise and up_to_date and record.mirrors(view.record)}
        for twin in twins:
            copy_between(record.copy(), twin.copy(), changed)
        for view in others:
            if view.record not in twins:
                self._leave_behind(view)

    def _leave_behind(self, view: LiveView) -> None:
        local, record = view.local(), view.record
        # The object of a subclass cannot be changed. A write to it raises all the same.
        if local is not None and not is_traceable_wrapper_subclass(local):
            self._forget_view(id(local))
            make_stale(local, _stale_message(record))

    def _forget_view(self, key: int) -> None:
        view = self._views.pop(key, None)
        if view is not None:
            view.index.remove(view)
            del view.record.views[key]
            if not view.record.views:
                self._forget_copy(view.record)

    def _forget_copy(self, record: GatheredCopy | None) -> None:
        if record is None or self.by_storage.pop(record.copy.storage.cdata, None) is None:
            return
        for key in list(record.views):
            self._forget_view(key)
        views = self.by_base[record.root]
        views.copies -= 1
        if not views.copies:
            del self.by_base[record.root]


def _refuse_overlapping_writes(views: list[LiveView], written_ids: set[int]) -> None:
    for view in views:
        if id(view.local()) in written_ids:
            raise RuntimeError(
                f"gathered-view-writes: one op has written to tensors that overlap, and {view.record.view_op} had to "
                "make one of them a copy. Write to them one after the other."
            )


def _stale_message(record: GatheredCopy) -> str:
    return (
        f"gathered-view-writes: this view is out of date. {record.view_op} had to redistribute its base from "
        f"{record.base_spec.placements}, and the base has changed since. Take the view again, or clone() it "
        "beforehand to keep the old values."
    )


GATHERED_COPIES = GatheredCopies()
