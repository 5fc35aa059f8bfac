import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    experts = torch.tensor([0, 1, 1, 0, 3])
    counts = distribute_tensor(experts, make_mesh(2), [Shard(0)]).bincount(minlength=2)
    assert counts.placements[0].is_partial(), "gathered the values"
    assert_same(counts.full_tensor(), experts.bincount(minlength=2))
