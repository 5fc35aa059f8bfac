import torch
from torch.distributed.tensor import distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    x = distribute_tensor(whole, make_mesh(2), src_data_rank=None)
    assert_same(x[0].full_tensor(), whole[0], "the row")
    assert x.clone().shape == whole.shape, "silently wrong: the shape of the tensor afterwards"
