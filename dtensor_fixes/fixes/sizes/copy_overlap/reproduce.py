import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, refusal


@isolated()
def reproduce() -> None:
    def write(mask: torch.Tensor) -> torch.Tensor:
        rows = mask.nonzero().float()
        return rows.clone().expand(-1, 4).copy_(rows + torch.arange(4.0, device=mask.device))

    mask = torch.tensor([1, 0, 1, 1])
    with refusal(RuntimeError, match="single memory location"):
        write(mask)
    with refusal(RuntimeError, match="Runtime assertion failed"):
        compiled(write)(mask)

    # Only a destination with at least two rows overlaps.
    def repeat_rows(mask: torch.Tensor) -> torch.Tensor:
        rows = mask.nonzero().float()
        return rows.new_zeros(1, 1).expand(rows.size(0), 1).copy_(rows)

    call, one_row = compiled(repeat_rows), torch.tensor([0, 0, 1, 0])
    assert_same(call(one_row), repeat_rows(one_row))
    with refusal(RuntimeError, match="Runtime assertion failed"):
        call(mask)

    # A layout that never overlaps is accepted.
    def first_column(mask: torch.Tensor) -> torch.Tensor:
        rows = mask.nonzero().float()
        return rows.new_zeros(rows.size(0), 4)[:, :1].copy_(rows)

    assert_same(compiled(first_column)(mask), first_column(mask))

    # An overlap at a static size is refused while tracing.
    with refusal(RuntimeError, match="single memory location"):
        compiled(lambda x: x.new_zeros(1).expand(4).copy_(x))(mask)
