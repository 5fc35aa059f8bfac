import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    full, fsdp_over_tp = torch.randn(8, 3), [_StridedShard(0, split_factor=2), Shard(0)]
    weight = distribute_tensor(full, make_mesh(2, 2), fsdp_over_tp, src_data_rank=None)
    assert_same((weight * 2).full_tensor(), full * 2, "weight * 2")
