import torch
from torch.distributed.tensor import DTensor, Partial, Replicate

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh = make_mesh(2, 2)
    total = DTensor.from_local(torch.tensor([1.0]), mesh, [Partial("sum"), Replicate()])
    product = DTensor.from_local(torch.tensor([3.0]), mesh, [Replicate(), Partial("product")])
    assert_same((total + product).full_tensor(), torch.tensor([11.0]), "a sum plus a product")
