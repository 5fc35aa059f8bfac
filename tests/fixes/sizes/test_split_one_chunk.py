import torch
from torch._dynamo.testing import CompileCounterWithBackend

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


def dynamic_rows(rows):
    x = torch.randn(rows, 3)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    return x


@isolated()
def test_one_graph_serves_the_range_and_the_chunk_is_a_view():
    def double_in_place(x):
        for size in x.size(0), max(x.size(0), 1), 17, 256:
            (chunk,) = x.t().split(size, dim=-1)
            chunk.mul_(2)

    counter = CompileCounterWithBackend("aot_eager")
    call = compiled(double_in_place, backend=counter)
    for rows in 5, 2, 16:
        x = dynamic_rows(rows)
        want = x * 16
        call(x)
        assert_same(x, want)
    assert counter.frame_count == 1


@isolated()
def test_unbacked_length_and_several_chunks():
    def chunk_sums(x):
        rows = x[x[:, 0] > 0]
        chunks = *rows.split(torch.sym_max(rows.size(0), 1)), *x.split(4)
        return torch.stack([chunk.sum() for chunk in chunks])

    call = compiled(chunk_sums, dynamic=True)
    for x in torch.randn(6, 3), -torch.ones(7, 3):
        assert_same(call(x), chunk_sums(x))
