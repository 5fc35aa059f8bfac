import torch
from torch.distributed.tensor import DTensor, Partial, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)

    def program(x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        terms = DTensor.from_local(x[keep], mesh, [Partial()], run_check=False)
        return terms.redistribute(mesh, [Shard(0)]).tanh().full_tensor()

    call, x = compiled(program), torch.randn(5, 3)
    for count in (4, 3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, keep), (2 * x[keep]).tanh())
