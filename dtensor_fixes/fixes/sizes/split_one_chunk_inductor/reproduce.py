import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def first_chunk(x: torch.Tensor) -> torch.Tensor:
        # Only a view, so that no C++ compiler is needed.
        return x.split(x.size(0))[0]

    x = torch.randn(5, 3)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    assert_same(compiled(first_chunk, backend="inductor")(x), x)

    def chunks(x: torch.Tensor) -> list[torch.Tensor]:
        return [*x.split(torch.sym_max(x.size(0), 1)), *x.split(16), *x.split(2, dim=1)]

    for got, want in zip(compiled(chunks, backend="inductor")(x), [x, x, x[:, :2], x[:, 2:]], strict=True):
        assert_same(got, want)
