"""The layouts whose placements do not say which rows a rank holds.

`fully_shard` chunks the rows that TP left on the rank. If TP interleaved them, the placements that it writes stand for
other rows, and nothing in the tensor tells it from one that really is laid out as they say.
"""

import functools
import math
import sys
from typing import Any

from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.geometry import Integer, is_known
from dtensor_fixes.patching.heap import objects_of
from dtensor_fixes.sharding.strided_layout import has_strided_shard, mesh_cuts, split_factor_of

# By value, because detaching a parameter or making its optimizer state preserves nothing but the layout.
Layout = tuple[tuple[int, ...], tuple[int, ...], tuple[Placement, ...]]

_noted_layouts: set[Layout] = set()


def misdescribed_layouts() -> set[Layout]:
    """Those that `fully_shard` is known to have made. The set is this process's one record, and may be added to."""
    return _noted_layouts


def is_misdescribed(spec: DTensorSpec) -> bool:
    return misdescribed_mesh_dim(spec) is not None


def misdescribed_mesh_dim(spec: DTensorSpec) -> int | None:
    """That of FSDP's cut, if a dimension is as long as a noted weight's and is cut alike, as in `weight.sum(1)`."""
    # Every redistribution asks, and only a later cut that is strided can make it so.
    if not has_strided_shard(spec.placements[1:]) or spec.tensor_meta is None:
        return None
    if (mesh_dim := _fsdp_mesh_dim(layout_of(spec))) is None:
        return None
    note_existing_parameters()
    cuts, length = _cuts_and_length(layout_of(spec), mesh_dim)
    for layout in _noted_layouts:
        if _fsdp_mesh_dim(layout) == mesh_dim:
            noted_cuts, noted_length = _cuts_and_length(layout, mesh_dim)
            if cuts == noted_cuts and is_known(length == noted_length):
                return mesh_dim
    return None


def _cuts_and_length(layout: Layout, mesh_dim: int) -> tuple[list[tuple[int, int, int]], Integer]:
    """Of the tensor dimension that `mesh_dim` shards. A cut is its mesh dimension, its ranks and its split factor."""
    shape, mesh_shape, placements = layout
    dim = placements[mesh_dim].dim % len(shape)
    cuts = mesh_cuts(placements, mesh_shape, len(shape))[dim]
    return [(cut.mesh_dim, mesh_shape[cut.mesh_dim], split_factor_of(cut.placement)) for cut in cuts], shape[dim]


def layout_of(tensor: DTensor | DTensorSpec) -> Layout:
    return tuple(tensor.shape), tuple(tensor.device_mesh.shape), tensor.placements


def may_be_misdescribed(layout: Layout) -> bool:
    return _fsdp_mesh_dim(layout) is not None


def _fsdp_mesh_dim(layout: Layout) -> int | None:
    """That of a cut that `fully_shard` could have written, and that precedes one that interleaves.

    Its split factor is the number of shards that the later cuts make, or 1 where those are not counted.
    """
    shape, mesh_shape, placements = layout
    for cuts in mesh_cuts(placements, mesh_shape, len(shape)).values():
        cuts = [cut for cut in cuts if mesh_shape[cut.mesh_dim] > 1]
        for position, cut in enumerate(cuts):
            later = cuts[position + 1 :]
            factors_of_fsdp = (1, math.prod(mesh_shape[later_cut.mesh_dim] for later_cut in later))
            is_before_interleaving = has_strided_shard([later_cut.placement for later_cut in later])
            if is_before_interleaving and split_factor_of(cut.placement) in factors_of_fsdp:
                return cut.mesh_dim
    return None


@functools.cache
def note_existing_parameters() -> None:
    """Finds what `fully_shard` made before layouts were noted. It walks the heap, so only once until it is cleared."""
    if fsdp := sys.modules.get("torch.distributed.fsdp._fully_shard._fsdp_param"):
        for fsdp_param in objects_of([fsdp.FSDPParam]):
            note_parameter(fsdp_param)


def note_parameter(fsdp_param: Any) -> bool:
    """Records the layout of an `FSDPParam` if it is misdescribed, and returns whether it is."""
    tensor = getattr(fsdp_param, "sharded_param", None)
    if not isinstance(tensor, DTensor) or getattr(fsdp_param.mesh_info, "shard_mesh_size", 1) == 1:
        return False
    shards = [placement for placement in tensor.placements if isinstance(placement, (Shard, _StridedShard))]
    on_its_dim = [shard for shard in shards if shard.dim == fsdp_param.fsdp_placement.dim]
    if not has_strided_shard(on_its_dim[1:]) or not may_be_misdescribed(layout_of(tensor)):
        return False
    _noted_layouts.add(layout_of(tensor))
    return True
