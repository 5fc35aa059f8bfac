import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if not hasattr(torch._C, "_clear_DTensor_sharding_propagator_cache"):
        raise NotApplicable("plans are not cached in C++")
    mesh, whole, seen = make_mesh(2), torch.tensor([3, 1, 4, 1]), torch.tensor(10)
    counts = distribute_tensor(whole, mesh, [Shard(0)])
    assert_same(
        (counts.sum() + distribute_tensor(seen, mesh)).full_tensor(), whole.sum() + seen, "the sum with a tensor"
    )
    assert_same((counts.sum() + 1).full_tensor(), whole.sum() + 1, "the sum with a number")
