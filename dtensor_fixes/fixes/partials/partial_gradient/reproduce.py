import torch
from torch.distributed.tensor import DTensor, Partial, Replicate

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    pending = DTensor.from_local(torch.ones(3), mesh, [Partial()]).requires_grad_()
    total = pending.redistribute(placements=[Replicate()]).to_local(grad_placements=[Partial()])
    (total * (1 + mesh.get_rank())).sum().backward()
    assert pending.grad is not None
    assert_same(pending.grad.full_tensor(), torch.full((3,), 3.0), "gradient")
