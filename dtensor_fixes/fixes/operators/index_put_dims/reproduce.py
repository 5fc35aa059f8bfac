import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole, index, values = make_mesh(2), torch.randn(4, 3), torch.tensor([1, 0]), torch.randn(2, 3)
    rows, new_rows = (distribute_tensor(each, mesh, [Shard(0)]) for each in (whole, values))
    got = rows.index_put([distribute_tensor(index, mesh)], new_rows)
    assert_same(got.full_tensor(), whole.index_put([index], values))
