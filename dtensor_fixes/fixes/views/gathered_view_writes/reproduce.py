import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(5, 3)
    table = distribute_tensor(whole.clone(), make_mesh(2), [Shard(0)])
    table[3].zero_()
    whole[3].zero_()
    assert_same(table.full_tensor(), whole, "the table after its padding row was zeroed")
