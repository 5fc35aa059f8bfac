import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def program(x: torch.Tensor, y: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        rows, others = x[keep], y[keep.clone()]
        return rows.logsumexp(0) + torch.masked.sum(rows, 0, mask=others > 0.5)

    call, x, y = compiled(program), torch.rand(5, 4), torch.rand(5, 4)
    for count in (3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, y, keep), program(x, y, keep))
