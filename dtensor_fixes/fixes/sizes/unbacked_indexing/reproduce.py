import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def program(x: torch.Tensor, y: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        shifted = x[keep].roll(1, 0).take_along_dim(y[keep.clone()].argsort(1), 1)
        return shifted.cummax(0).values + torch.arange(keep.sum(), keep.sum() + 4, device=x.device).sum()

    call, x, y = compiled(program), torch.rand(5, 4), torch.rand(5, 4)
    for count in (3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, y, keep), program(x, y, keep))
