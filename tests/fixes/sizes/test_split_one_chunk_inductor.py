import torch
from torch._dynamo.testing import CompileCounterWithBackend

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def test_one_graph_serves_the_range():
    def chunks(x):
        return *x.split(x.size(0)), *x.t().split(256, dim=-1), *x.split(2, dim=1)

    counter = CompileCounterWithBackend("inductor")
    call = compiled(chunks, backend=counter)
    for rows in 5, 2, 16:
        x = torch.randn(rows, 3)
        torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
        for got, want in zip(call(x), chunks(x), strict=True):
            assert_same(got, want)
    assert counter.frame_count == 1
