import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, refusal


@isolated()
def test_unbacked_sizes_are_compared_at_run_time():
    def write(x, y):
        rows = x[x[:, 0] > 0]
        return (
            rows.clone().copy_(y[y[:, 0] > 0]),
            rows.clone().copy_(y[0]),
            rows.clone().copy_(y[:1].long()),
            x.new_zeros(3, 2, 2).copy_(rows),
        )

    x, y = torch.tensor([[1.0, 2], [-2, 0], [3, 4]]), torch.tensor([[-4.0, 1], [5, 2], [6, 3]])
    call = compiled(write)
    for got, want in zip(call(x, y), write(x, y), strict=True):
        assert_same(got, want)
    with refusal(RuntimeError):
        call(x, y.abs())
