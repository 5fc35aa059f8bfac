import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def double(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([chunk * 2 for chunk in x.split(x.size(0))])

    x = torch.randn(5, 3)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    assert_same(compiled(double)(x), x * 2)

    def whole_chunks(x: torch.Tensor) -> list[torch.Tensor]:
        return [*x.split(torch.sym_max(x.size(0), 1)), *x.split(16), *x.t().split(17, dim=-1)]

    for got, want in zip(compiled(whole_chunks)(x), [x, x, x.t()], strict=True):
        assert_same(got, want)

    # A tensor that does not fit is still split.
    y = torch.randn(5, 3)
    for got, want in zip(compiled(lambda t: t.split(2), dynamic=True)(y), y.split(2), strict=True):
        assert_same(got, want)
