import torch
from torch.distributed.tensor import DTensor, Partial, ones

from dtensor_fixes.reproducers.harness import isolated, make_mesh, refusal


@isolated(fake=4)
def reproduce() -> None:
    mesh, mixed = make_mesh(2, 2), [Partial("sum"), Partial("max")]
    with refusal(ValueError, match="Mixed Partial"):
        DTensor.from_local(torch.ones(2), mesh, mixed)
    with refusal(ValueError, match="Mixed Partial"):
        ones(2, device_mesh=mesh, placements=mixed)
