import torch
from torch.distributed.tensor import DTensor, Partial

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    pending = DTensor.from_local(torch.randn(3), make_mesh(2), [Partial()])
    assert_same(pending.fill_(5).full_tensor(), torch.full((3,), 5.0), "fill_")
