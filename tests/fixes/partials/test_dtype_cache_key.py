import torch
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.pending import laid_out


@isolated(fake=2)
def test_each_call_is_planned_for_its_own_dtype():
    mesh = make_mesh(2)
    programs = [torch.sum, torch.mean, torch.prod, torch.cumsum, torch.linalg.vector_norm]
    # Both orders, since the first plan of an op is stored under the key that lacks dtype.
    for dim, dtypes in enumerate([(torch.float64, None, torch.float64), (None, torch.float64, None)]):
        x, whole = laid_out(mesh, torch.randn(4, 6), Shard(1 - dim))
        for program in programs:
            for dtype in dtypes:
                assert (
                    program(x, dim=dim, dtype=dtype)._spec.tensor_meta.dtype
                    == program(whole, dim=dim, dtype=dtype).dtype
                )


@isolated(fake=2)
def test_plans_are_still_cached():
    x, _ = laid_out(make_mesh(2), torch.randn(4, 6), Shard(1))
    for _ in range(2):
        x.sum(0, dtype=torch.float64)
    first, second = (x.sum(0, dtype=torch.float64)._spec for _ in range(2))
    assert first is second
