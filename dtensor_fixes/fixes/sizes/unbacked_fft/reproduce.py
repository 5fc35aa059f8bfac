import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def program(x: torch.Tensor, y: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        rows = (x + y)[keep]
        return torch.fft.fft(rows, dim=0).abs() + torch.fft.irfft(rows, n=4)

    call, x, y = compiled(program), torch.rand(5, 4), torch.rand(5, 4)
    for count in (3, 1):
        keep = torch.arange(5) < count
        assert_same(call(x, y, keep), program(x, y, keep))
