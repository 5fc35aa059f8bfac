"""The rectangular parts of the global tensor that a rank's local tensor consists of."""

import itertools
from typing import NamedTuple

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.geometry import shard_runs
from dtensor_fixes.sharding.strided_layout import cuts_at, has_interleaved_cut, has_strided_shard, mesh_cuts


class ShardBox(NamedTuple):
    global_offsets: torch.Size
    local_offsets: torch.Size
    sizes: torch.Size


def interleaved_boxes(tensor: DTensor) -> list[ShardBox]:
    """The boxes of this rank's shard if there are several; none if one box, or no element at all, describes it."""
    mesh, placements = tensor.device_mesh, tensor.placements
    if not has_strided_shard(placements) or (coordinate := mesh.get_coordinate()) is None:
        return []
    mesh_shape = mesh.shape
    cuts = mesh_cuts(placements, mesh_shape, tensor.ndim)
    if not has_interleaved_cut(cuts):
        return []

    edges = []
    for dim, size in enumerate(tensor.shape):
        runs = shard_runs(size, cuts_at(cuts.get(dim, []), mesh_shape, coordinate))
        local_starts = itertools.accumulate((run.length for run in runs), initial=0)
        edges.append([(run.start, local, run.length) for run, local in zip(runs, local_starts, strict=False)])
    boxes = [ShardBox(*map(torch.Size, zip(*box, strict=True))) for box in itertools.product(*edges)]
    return boxes if len(boxes) > 1 else []


def box_view(tensor: torch.Tensor, offsets: torch.Size, sizes: torch.Size) -> torch.Tensor:
    return tensor[tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))]
