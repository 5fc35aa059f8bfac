"""An interleaved shard inside another shard keeps its rows when the outer one is gathered."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("interleaved shards cannot be redistributed")
    mesh, full, strided = make_mesh(2, 2), torch.arange(24), _StridedShard(0, split_factor=3)
    x = distribute_tensor(full, mesh, [Shard(0), strided], src_data_rank=None)
    rows = torch.cat([third.chunk(2)[mesh.get_local_rank(1)] for third in full.chunk(3)])
    assert_same(x.redistribute(placements=[Replicate(), strided]).to_local(), rows)
