import functools

import torch
from torch.distributed.tensor import distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    x = distribute_tensor(whole, make_mesh(2))
    x.sum(0, dtype=torch.int64)
    assert_same(x.sum(0).mean().full_tensor(), whole.sum(0).mean())

    # A wrong dtype in the spec need not show in any value.
    reductions = [torch.sum, torch.prod, torch.mean, torch.cumsum, torch.linalg.vector_norm]
    if hasattr(torch.linalg, "_powsum"):
        reductions.append(functools.partial(torch.linalg._powsum, ord=2))
    for reduction in reductions:
        for dtype in (torch.float64, None):
            got, want = reduction(x, dim=1, dtype=dtype), reduction(whole, dim=1, dtype=dtype)
            assert got._spec.tensor_meta.dtype == want.dtype, "silently wrong: the dtype in the spec"
            assert_same(got.full_tensor(), want)
