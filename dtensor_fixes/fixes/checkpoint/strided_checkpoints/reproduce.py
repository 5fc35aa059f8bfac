"""A fused weight, of which each rank holds a part of every half, loads from a checkpoint."""

import tempfile

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(fake=2, rank=1)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    mesh, full = make_mesh(2), torch.arange(24.0).view(12, 2)
    rows = torch.cat([half.chunk(2)[mesh.get_rank()] for half in full.chunk(2)])
    fused = DTensor.from_local(torch.zeros_like(rows), mesh, [_StridedShard(0, split_factor=2)])

    # Without no_dist, planning would gather objects, which needs numpy.
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"w": full}, checkpoint_id=folder, no_dist=True)
        dcp.load({"w": fused}, checkpoint_id=folder, no_dist=True)
    assert_same(fused.to_local(), rows, "rows loaded")
