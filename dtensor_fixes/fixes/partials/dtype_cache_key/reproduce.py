import torch
from torch.distributed.tensor import distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    x = distribute_tensor(whole, make_mesh(2), src_data_rank=None)
    assert_same(x.sum(0, dtype=torch.int64), whole.sum(0, dtype=torch.int64))
    assert_same(x.sum(0).mean(), whole.sum(0).mean())
    # A wrong dtype in the spec need not show in any value.
    assert x.sum(0)._spec.tensor_meta.dtype == whole.dtype, "silently wrong: the dtype in the result's spec"
