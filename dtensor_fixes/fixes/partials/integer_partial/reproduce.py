import torch
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    counts, start = torch.arange(8).view(4, 2), torch.tensor([2**24 + 1, 5])
    total = distribute_tensor(counts, mesh, [Shard(0)]).sum(0) + distribute_tensor(start, mesh, [Replicate()])
    assert_same(total.full_tensor(), counts.sum(0) + start, "integer sum")

    for dtype in (torch.int32, torch.uint8, torch.bool):
        value = torch.tensor([3, 0], dtype=dtype)
        term = Partial()._partition_value(value, mesh, 0)
        assert_same(term, value if mesh.get_rank() == 0 else torch.zeros_like(value), f"this rank's {dtype} term")
    for dtype in (torch.float32, torch.complex64):
        value = torch.tensor([3, 0], dtype=dtype)
        assert_same(Partial()._partition_value(value, mesh, 0), value / 2, f"this rank's {dtype} term")
