import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def double(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([chunk * 2 for chunk in x.split(x.size(0))])

    x = torch.randn(5, 3)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    assert_same(compiled(double)(x), x * 2)
