import itertools

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh
from tests.fixes.pending import check_with_gradient, laid_out
from tests.releases import needs_torch


def gathered(x):
    return x.redistribute(placements=[Replicate()]) if isinstance(x, DTensor) else x


PROGRAMS = {
    "det": torch.linalg.det,
    "det of the transpose": lambda x: x.mT.det(),
    "slogdet of the transpose": lambda x: x.mT.slogdet()[1],
    "gathered beforehand": lambda x: gathered(x.mT).det(),
}


@needs_torch("2.12", "the ops have no strategy")
@isolated(gloo=2)
def test_gradients_in_any_layout():
    mesh = make_mesh(2)
    for (name, program), size in itertools.product(PROGRAMS.items(), (4, 5)):
        whole = torch.randn(3, size, size, dtype=torch.float64)
        for placement in (Shard(0), Shard(1), Shard(2)):
            check_with_gradient(f"{name}, {size}, {placement}", program, laid_out(mesh, whole, placement))
        check_with_gradient(f"{name}, {size}", program, (DTensor.from_local(whole / 2, mesh, [Partial()]), whole))
    check_with_gradient("compiled", PROGRAMS["det of the transpose"], laid_out(mesh, whole, Shard(1)), compiled)


@needs_torch("2.12", "the ops have no strategy")
@isolated(fake=2)
def test_a_rank_outside_the_mesh_gets_a_result():
    result = DTensor.from_local(torch.eye(3), DeviceMesh("cpu", [1]), [Replicate()]).det()
    assert result.shape == ()
