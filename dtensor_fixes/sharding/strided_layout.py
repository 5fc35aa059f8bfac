"""The one reading of placements that the strided-shard fixes share.

`_StridedShard` has two meanings. Where its factor counts the shards that later mesh dimensions make, as in FSDP
over TP, it records an order of plain cuts. Anywhere else it interleaves, and cuts apply from left to right.
For sizes that divide evenly both readings give the same rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.geometry import Cut, Integer, cut_order, divides


class MeshCut(NamedTuple):
    """A mesh dimension that shards, and how: `placement` is a `_StridedShard` only if it interleaves."""

    mesh_dim: int
    placement: Shard | _StridedShard


def has_strided_shard(placements: Sequence[Placement]) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in placements)


def split_factor_of(placement: Placement) -> Integer:
    return placement.split_factor if isinstance(placement, _StridedShard) else 1


def mesh_cuts(placements: Sequence[Placement], mesh_shape: Sequence[int], ndim: int) -> dict[int, list[MeshCut]]:
    """For each sharded dimension of a tensor with `ndim` dimensions, its cuts in the order in which they apply."""
    mesh_dims_of: dict[int, list[int]] = {}
    for mesh_dim, placement in enumerate(placements):
        if isinstance(placement, (Shard, _StridedShard)):
            dim = placement.dim
            mesh_dims_of.setdefault(dim + ndim if dim < 0 else dim, []).append(mesh_dim)
    cuts = {}
    for dim, mesh_dims in mesh_dims_of.items():
        order = cut_order([mesh_shape[n] for n in mesh_dims], [split_factor_of(placements[n]) for n in mesh_dims])
        if order is None:
            cuts[dim] = [MeshCut(mesh_dim, placements[mesh_dim]) for mesh_dim in mesh_dims]
        else:
            plain = Shard(dim)
            cuts[dim] = [MeshCut(mesh_dims[position], plain) for position in order]
    return cuts


def cuts_in_order(placements: Sequence[Placement], mesh_shape: Sequence[int], ndim: int) -> list[MeshCut]:
    """The cuts of all dimensions, to be made one after the other."""
    return [cut for cuts in mesh_cuts(placements, mesh_shape, ndim).values() for cut in cuts]


def order_sensitive_cuts(
    placements: Sequence[Placement], mesh_shape: Sequence[int], shape: Sequence[Integer]
) -> list[MeshCut]:
    """The cuts of those dimensions on which going from left to right can give other rows."""
    if not has_strided_shard(placements):
        return []
    sensitive = []
    for dim, cuts in mesh_cuts(placements, mesh_shape, len(shape)).items():
        mesh_dims = [cut.mesh_dim for cut in cuts]
        shards = math.prod(mesh_shape[mesh_dim] for mesh_dim in mesh_dims)
        if mesh_dims != sorted(mesh_dims) and dim < len(shape) and not divides(shards, shape[dim]):
            sensitive += cuts
    return sensitive


def has_interleaved_cut(cuts_by_dim: dict[int, list[MeshCut]]) -> bool:
    return has_strided_shard([cut.placement for cuts in cuts_by_dim.values() for cut in cuts])


def cuts_at(cuts: Sequence[MeshCut], mesh_shape: Sequence[int], coordinate: Sequence[Integer]) -> list[Cut]:
    """One tensor dimension's cuts as the rank at `coordinate` makes them."""
    return [Cut(mesh_shape[mesh_dim], coordinate[mesh_dim], split_factor_of(how)) for mesh_dim, how in cuts]


def along_dim(shard: Placement, dim: int) -> Placement:
    """The same kind of shard, of another dimension."""
    return _StridedShard(dim, split_factor=shard.split_factor) if isinstance(shard, _StridedShard) else Shard(dim)
