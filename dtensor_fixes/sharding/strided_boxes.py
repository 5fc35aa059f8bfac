"""The rectangular parts of the global tensor that a rank's local tensor consists of."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.geometry import shard_runs
from dtensor_fixes.sharding.strided_layout import cuts_at, has_interleaved_cut, has_strided_shard, mesh_cuts


class ShardBox(NamedTuple):
    global_offsets: torch.Size
    local_offsets: torch.Size
    sizes: torch.Size


def interleaved_boxes(tensor: DTensor) -> dict[torch.Size, ShardBox]:
    """This rank's boxes by their global offsets if there are several; none if one box, or no element, describes it."""
    mesh, placements = tensor.device_mesh, tensor.placements
    if not has_strided_shard(placements) or (coordinate := mesh.get_coordinate()) is None:
        return {}
    return _interleaved_boxes(tensor.shape, tuple(mesh.shape), tuple(coordinate), placements)


# A checkpoint asks for each box by itself, and in order of size rather than tensor by tensor.
@functools.lru_cache(maxsize=128)
def _interleaved_boxes(
    shape: torch.Size, mesh_shape: tuple[int, ...], coordinate: tuple[int, ...], placements: tuple[Placement, ...]
) -> dict[torch.Size, ShardBox]:
    if not has_interleaved_cut(mesh_cuts(placements, mesh_shape, len(shape))):
        return {}
    boxes = shard_boxes(shape, mesh_shape, coordinate, placements)
    return {box.global_offsets: box for box in boxes} if len(boxes) > 1 else {}


def shard_boxes(
    shape: Sequence[int], mesh_shape: Sequence[int], coordinate: Sequence[int], placements: Sequence[Placement]
) -> list[ShardBox]:
    """The fewest boxes that make up the shard at `coordinate`, none of them empty."""
    cuts, edges = mesh_cuts(placements, mesh_shape, len(shape)), []
    for dim, size in enumerate(shape):
        runs = shard_runs(size, cuts_at(cuts.get(dim, []), mesh_shape, coordinate))
        local_starts = itertools.accumulate((run.length for run in runs), initial=0)
        edges.append([(run.start, local, run.length) for run, local in zip(runs, local_starts, strict=False)])
    return [ShardBox(*map(torch.Size, zip(*box, strict=True))) for box in itertools.product(*edges)]


def box_view(tensor: torch.Tensor, offsets: Sequence[int], sizes: Sequence[int]) -> torch.Tensor:
    return tensor[tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))]
