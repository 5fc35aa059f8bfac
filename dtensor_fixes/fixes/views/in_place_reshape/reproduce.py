import torch
from torch.distributed.tensor import distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    mesh, vector, matrix = make_mesh(2), torch.randn(7), torch.randn(7, 5)
    got = distribute_tensor(vector, mesh, src_data_rank=None) @ distribute_tensor(matrix, mesh, src_data_rank=None)
    want = vector @ matrix
    assert_same(
        got.repeat(2, *[1] * got.ndim).full_tensor(), want.repeat(2, *[1] * want.ndim), "two copies of vector @ matrix"
    )
    assert_same(
        distribute_tensor(matrix.clone(), mesh, src_data_rank=None).transpose_(0, 1).full_tensor(),
        matrix.T,
        "transpose_",
    )
