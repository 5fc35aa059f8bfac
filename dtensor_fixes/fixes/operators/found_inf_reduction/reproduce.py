import torch
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, overflowed = make_mesh(2), torch.tensor([1.0, 1.0, 1.0, torch.inf])
    grads = [distribute_tensor(torch.ones(4), mesh), distribute_tensor(overflowed, mesh, [Shard(0)])]
    found_inf = torch.zeros(())
    torch._amp_foreach_non_finite_check_and_unscale_(grads, found_inf, torch.ones(()))
    of_all_ranks = DTensor.from_local(found_inf.view(1), mesh, [Shard(0)])
    assert_same(of_all_ranks.full_tensor(), torch.ones(2), "found_inf")
