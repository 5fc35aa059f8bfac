"""An interleaved shard inside another shard keeps its rows when the outer one is gathered."""

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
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
    back = x.redistribute(placements=[Replicate(), strided]).redistribute(placements=x.placements)
    assert_same(back.to_local(), x.to_local(), "the rows after a round trip")

    # Uneven rows of FSDP + TP, where the second mesh dim cuts first, after a view.
    full = torch.arange(20).view(5, 4)
    local = full.chunk(2)[mesh.get_local_rank(1)].chunk(2)[mesh.get_local_rank(0)]
    placements = [_StridedShard(0, split_factor=2), Shard(0)]
    x = DTensor.from_local(local, mesh, placements, shape=full.shape, stride=full.stride())
    assert_same(x.unsqueeze(2).full_tensor(), full.unsqueeze(2), "uneven rows after a view")
