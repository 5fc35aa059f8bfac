import torch

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    if torch.__version__ < "2.16":
        raise NotApplicable("Inductor has no decomposition of its own for roll")

    def program(x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        return x[keep].roll(1, 0)

    call, x = compiled(program, backend="aot_eager_decomp_partition"), torch.rand(5, 4)
    for count in (3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, keep), program(x, keep))
