"""Interleaved shards of unequal size can be scattered from one rank."""

import math

import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    mesh = make_mesh(2)
    # The shards have 6 and 4 rows, 4 and 3 columns, and then equal lengths.
    for shape, dim in [((10,), 0), ((2, 7), 1), ((8,), 0)]:
        full = torch.arange(math.prod(shape)).view(shape)
        x = distribute_tensor(full, mesh, [_StridedShard(dim, split_factor=2)])
        pieces = [half.chunk(2, dim)[mesh.get_rank()] for half in full.chunk(2, dim)]
        assert_same(x.to_local(), torch.cat(pieces, dim))
