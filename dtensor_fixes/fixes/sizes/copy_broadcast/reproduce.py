import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def write(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x[x > 0].copy_(y[y > 0])

    x, y = torch.tensor([1.0, -2, 3]), torch.tensor([-4.0, 5, 6])
    assert_same(compiled(write)(x, y), write(x, y))
