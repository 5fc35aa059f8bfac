"""Carries what was written to a gathered copy back to its base, and leaves the rest of the base alone."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.fixes.views.gathered_view_writes.gathered_copy import GatheredCopy
from dtensor_fixes.fixes.views.gathered_view_writes.memory import geometry_of, region_of
from dtensor_fixes.fixes.views.gathered_view_writes.regions import Box, Region, box_of
from dtensor_fixes.geometry import Run, is_known
from dtensor_fixes.sharding.plans import contiguous_spec, reduced, with_placement, with_placements
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dims
from dtensor_fixes.sharding.writes import into_placements

# Listing elements one by one takes several int64 for each, so a long list goes in parts.
_MOST_POSITIONS = 1 << 18


def can_tell_what_was_written(record: GatheredCopy, written: torch.Tensor) -> bool:
    return record.is_located() and written.element_size() == record.itemsize and region_of(written) is not None


def needs_no_collective(chain: list[GatheredCopy]) -> bool:
    return all(link.holds_own_shard for link in chain)


def write_back(record: GatheredCopy, written: torch.Tensor, has_missed_writes: bool) -> tuple[Any, ...]:
    """Returns the geometry of what has changed in the copy, which is more than `written` if the base is expanded.

    A collective runs even if the base has been freed, since another rank's garbage collector may be slower.
    """
    chain, region = record.chain, region_of(written)
    is_expanded = any(_expanded_dims(link.base.region) for link in chain)
    if region is not None and can_tell_what_was_written(record, written) and all(link.is_eager for link in chain):
        if needs_no_collective(chain):
            if written.numel():
                region = _repeat_as_in_base(record, region)
                _put_region(chain, region)
            return region
        if not is_expanded:
            _exchange_region(chain, region, has_missed_writes)
            return region
    _put_whole(chain, geometry_of(written) if has_missed_writes or is_expanded else None)
    return geometry_of(written)


def leaves_repeats_behind(record: GatheredCopy) -> bool:
    """Whether a write misses the other elements of the copy that stand for the same one of an expanded base."""
    is_repeated = record.is_eager and needs_no_collective(record.chain) and not record.parents
    return not is_repeated and any(_expanded_dims(link.base.region) for link in record.chain)


def copy_between(source: torch.Tensor, destination: torch.Tensor, geometry: tuple[Any, ...]) -> None:
    """Copies the elements at the same places of two storages."""
    sizes, strides, offset = geometry
    sizes = [1 if is_known(stride == 0) and is_known(size > 1) else size for size, stride in zip(sizes, strides)]
    destination.as_strided(sizes, strides, offset).copy_(source.as_strided(sizes, strides, offset))


def _expanded_dims(region: Region | None) -> list[int]:
    return [dim for dim in region.outermost_first() if region.strides[dim] == 0] if region else []


def _repeat_as_in_base(record: GatheredCopy, region: Region) -> Region:
    """Along a dimension in which the base is expanded, the copy has several elements for one."""
    assert record.copy.region is not None
    dims = _expanded_dims(record.base.region)
    if not dims or (box := box_of(region, record.copy.region)) is None:
        return region
    written = record.copy.region.part(box)
    for dim in dims:
        if len(box[dim]) == 1:
            box[dim] = range(record.copy.region.sizes[dim])
    copy, repeated = record.copy(), record.copy.region.part(box)
    copy.as_strided(*repeated).copy_(copy.as_strided(*written).clone())
    return repeated


def _put_region(chain: list[GatheredCopy], region: Region) -> None:
    """Each rank by itself."""
    if not chain or not chain[0].has_base():
        return
    record = chain[0]
    assert record.copy.region is not None
    box = box_of(region, record.copy.region)
    if box is None:
        for positions in _positions_in(region):
            _put_positions(chain, positions)
        return
    for dim in _expanded_dims(record.base.region):
        if dim not in record.own_runs:
            box[dim] = box[dim][:1]
    for destination in _put_box(record, box, record.copy().as_strided(*record.copy.region.part(box)), record.spec):
        _put_region(chain[1:], destination)


def _exchange_region(chain: list[GatheredCopy], region: Region, has_missed_writes: bool) -> None:
    """All ranks together, so every choice here is made from what all of them know."""
    record, parents = chain[0], chain[1:]
    assert record.copy.region is not None and record.base.region is not None
    box = None if _has_empty_shards(record.spec) else box_of(region, record.copy.region)
    if box is None or not _is_small(record, box) or (has_missed_writes and not needs_no_collective(parents)):
        _put_whole(chain, region if has_missed_writes else None)
        return
    values, spec = record.copy().as_strided(*record.copy.region.part(box)), record.spec
    if not record.holds_own_shard:
        values, spec = _gather_box(record, box, values)
        for dim in record.own_runs.keys() & sharded_dims(record.spec):
            box[dim] = range(record.shape[dim])
    destinations = _put_box(record, box, values, spec) if record.has_base() else []
    if needs_no_collective(parents):
        for destination in destinations:
            _put_region(parents, destination)
    else:
        # What the ranks have written differs, so they go on with the whole of each dimension that they share out.
        for dim in record.own_runs:
            if record.cuts[dim][0]:
                box[dim] = range(record.base.region.sizes[dim])
        _exchange_region(parents, record.base.region.part(box), has_missed_writes)


def _has_empty_shards(spec: DTensorSpec) -> bool:
    """The strides of an empty tensor need not tell what a view of it has selected."""
    return any(has_empty_shard(spec, dim) for dim in range(spec.ndim))


def _global_shape(record: GatheredCopy, box: Box) -> torch.Size:
    """A view has the whole of each dimension that is sharded."""
    sharded = sharded_dims(record.spec)
    return torch.Size(record.shape[dim] if dim in sharded else len(indices) for dim, indices in enumerate(box))


def _is_small(record: GatheredCopy, box: Box) -> bool:
    """Whether gathering the box moves less than an all-to-all of the whole copy."""
    mesh, moved = record.spec.mesh, [dim in record.own_runs for dim in sharded_dims(record.spec)]
    ranks = math.prod(itertools.compress(mesh.shape, moved))
    return _global_shape(record, box).numel() * ranks <= math.prod(record.shape)


def _gather_box(record: GatheredCopy, box: Box, values: torch.Tensor) -> tuple[torch.Tensor, DTensorSpec]:
    piece = contiguous_spec(record.spec.mesh, record.spec.placements, _global_shape(record, box), values.dtype)
    current = gathered = record.spec.shallow_copy_with_tensor_meta(piece.tensor_meta)
    for mesh_dim, dim in enumerate(sharded_dims(current)):
        placement = current.placements[mesh_dim]
        if dim in record.own_runs or (placement.is_partial() and placement != record.base_spec.placements[mesh_dim]):
            gathered = with_placement(gathered, mesh_dim, Replicate())
    return into_placements(values, current, gathered), gathered


def _put_box(record: GatheredCopy, box: Box, values: torch.Tensor, spec: DTensorSpec) -> list[Region]:
    """`values` has the elements of `box`, reduced as in `spec`. Returns the parts of the base that have changed."""
    assert record.base.region is not None
    base, changed = record.base(), []
    for in_values, in_base in _own_parts(box, record.own_runs):
        changed.append(record.base.region.part(in_base))
        base.as_strided(*changed[-1]).copy_(_as_terms(values[in_values], spec, record.base_spec))
    return changed


def _own_parts(box: Box, own_runs: dict[int, list[Run]]) -> Iterator[tuple[tuple[slice, ...], Box]]:
    """The parts of `box` that this rank owns, each as slices of the box and in the indices of the shard."""
    choices = [[(slice(None), indices)] for indices in box]
    for dim, runs in own_runs.items():
        choices[dim], indices, passed = [], box[dim], 0
        for start, length in runs:
            part = slice(*(len(range(indices.start, end, indices.step)) for end in (start, start + length)))
            if own := indices[part]:
                shift = passed - start
                choices[dim].append((part, range(own.start + shift, own.stop + shift, own.step)))
            passed += length
    for pairs in itertools.product(*choices):
        yield tuple(part for part, _ in pairs), [in_base for _, in_base in pairs]


def _positions_in(region: Region) -> Iterator[torch.Tensor]:
    """They are worked out on the CPU, since selecting some on an accelerator would make the host wait."""
    count = torch.Size(region.sizes).numel()
    for start in range(0, count, _MOST_POSITIONS):
        numbers = torch.arange(start, min(start + _MOST_POSITIONS, count), device="cpu")
        positions = torch.full_like(numbers, region.offset)
        for size, stride in zip(reversed(region.sizes), reversed(region.strides)):
            positions += numbers % size * stride
            numbers = numbers // size
        yield positions


def _put_positions(chain: list[GatheredCopy], positions: torch.Tensor) -> None:
    for record in itertools.takewhile(GatheredCopy.has_base, chain):
        assert record.copy.region is not None and record.base.region is not None
        rest, indices = positions - record.copy.region.offset, {}
        for dim in record.copy.region.outermost_first():
            indices[dim], rest = rest // record.copy.region.strides[dim], rest % record.copy.region.strides[dim]
        is_own = torch.ones_like(positions, dtype=torch.bool)
        for dim, runs in record.own_runs.items():
            indices[dim] = _index_in_shard(indices.get(dim, torch.zeros_like(positions)), runs)
            is_own &= indices[dim] >= 0
        in_base = torch.full_like(positions, record.base.region.offset)
        for dim, index in indices.items():
            in_base += index * record.base.region.strides[dim]
        if not is_own.any():
            return
        values = _flat(record.copy(), record.copy.region)[positions[is_own]]
        positions = in_base[is_own]
        _flat(record.base(), record.base.region)[positions] = _as_terms(values, record.spec, record.base_spec)


def _index_in_shard(index: torch.Tensor, runs: list[Run]) -> torch.Tensor:
    """-1 for an index that another rank has."""
    if not runs:
        return torch.full_like(index, -1)
    starts, lengths = torch.tensor(runs, device="cpu").t().contiguous()
    run = (torch.searchsorted(starts, index, right=True) - 1).clamp(min=0)
    within = index - starts[run]
    return torch.where((within >= 0) & (within < lengths[run]), (lengths.cumsum(0) - lengths)[run] + within, -1)


def _flat(tensor: torch.Tensor, region: Region) -> torch.Tensor:
    return tensor.as_strided((region.last + 1,), (1,), 0)


def _as_terms(values: torch.Tensor, spec: DTensorSpec, base_spec: DTensorSpec) -> torch.Tensor:
    """Splits what the redistribution has reduced."""
    return into_placements(values, _partials_of(spec), _partials_of(base_spec))


def _partials_of(spec: DTensorSpec) -> DTensorSpec:
    return with_placements(spec, [each if each.is_partial() else Replicate() for each in spec.placements])


def _put_whole(chain: list[GatheredCopy], written: tuple[Any, ...] | None) -> None:
    """Redistributes the whole copy. With `written`, a geometry, only those elements are put into the base."""
    mask = None
    for record in chain:
        copy = record.copy()
        values = into_placements(copy, record.spec, record.base_spec)
        if written is not None:
            mask = into_placements(_mark(copy, written, mask), reduced(record.spec), reduced(record.base_spec))
        if not record.has_base():
            return
        base = record.base()
        if mask is not None:
            for dim in _expanded_dims(record.base.region):
                values = values.gather(dim, mask.int().argmax(dim, keepdim=True))
                mask, base = mask.any(dim, keepdim=True), base.narrow(dim, 0, 1)
            values, written = torch.where(mask, values, base), geometry_of(base)
        base.copy_(values)


def _mark(copy: torch.Tensor, written: tuple[Any, ...], mask: torch.Tensor | None) -> torch.Tensor:
    """True for the elements of `copy` that lie at `written`, or at those of them that `mask` selects."""
    length = copy.storage_offset() + sum(size * stride for size, stride in zip(copy.shape, copy.stride())) + 1
    marks = copy.new_zeros(length, dtype=torch.bool)
    if mask is None:
        marks.as_strided(*written).fill_(True)
    else:
        marks.as_strided(*written).copy_(mask)
    return marks.as_strided(*geometry_of(copy))
