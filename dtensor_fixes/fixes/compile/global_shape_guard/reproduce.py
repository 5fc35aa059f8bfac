import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    mesh, double = make_mesh(2), compiled(lambda x: x * 2, dynamic=False)
    for rows in (7, 8):
        x = distribute_tensor(torch.ones(rows, 3), mesh, [Shard(0)], src_data_rank=None)
        assert double(x).shape == x.shape, "silently wrong: the global shape"

    # The global size is a constant in the graph, and each size compiles once.
    counter = CompileCounterWithBackend("aot_eager")
    scale = compiled(lambda x: x / x.size(1), backend=counter, dynamic=False)
    for columns in (7, 8, 7):
        x = distribute_tensor(torch.ones(3, columns), mesh, [Shard(1)], src_data_rank=None)
        assert_same(scale(x).to_local(), x.to_local() / columns, "divisor")
    assert counter.frame_count == 2, "a shape was compiled twice"
