import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, refusal

NO_ROW, ONE_ROW, THREE_ROWS = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 1, 1]])


def into_repeated_columns(mask):
    rows = mask.nonzero().float()
    return rows.clone().expand(-1, 4).copy_(rows + torch.arange(4.0))


def into_repeated_rows(mask):
    rows = mask.nonzero().float()
    target = torch.zeros(1, 2).expand(rows.size(0), 2)
    target[...] = rows + torch.arange(2.0)
    return target


@isolated()
def test_overlap_that_depends_on_data_is_refused_exactly_when_eager_refuses_it():
    for write, safe, overlapping in (into_repeated_columns, NO_ROW, ONE_ROW), (into_repeated_rows, ONE_ROW, THREE_ROWS):
        call = compiled(write)
        assert_same(call(safe), write(safe))
        for refusing in write, call:
            with refusal(RuntimeError):
                refusing(overlapping)


@isolated()
def test_certain_overlap_is_refused_while_tracing():
    def write(mask):
        rows = mask.nonzero().float()
        torch._check(rows.size(0) > 0)
        return rows.clone().expand(-1, 4).copy_(rows)

    with refusal(RuntimeError, match="more than one element of the written-to tensor"):
        compiled(write)(THREE_ROWS)


@isolated()
def test_safe_writes_still_compile():
    def write(x):
        rows = torch.cat([x[x[:, 0] > 0], x[x[:, 1] > 0]])
        target = rows.new_zeros(rows.size(0), 5)
        target[:, :2].copy_(rows)
        repeated = x[:1].expand(rows.size(0), 2)  # functional writes leave their expanded argument alone
        return target, repeated.select_scatter(rows[:, 0], 1, 0), repeated.clone().copy_(rows)

    x = torch.randn(7, 2)
    for got, want in zip(compiled(write)(x), write(x), strict=True):
        assert_same(got, want)
