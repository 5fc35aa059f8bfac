import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.ops.aten.amax.out not in DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs:
        raise NotApplicable("amax has a single-dim strategy, which keeps the placements of out=")
    mesh, whole = make_mesh(2), torch.randn(4, 3)
    maxima = distribute_tensor(torch.zeros(4), mesh, [Replicate()])
    torch.amax(distribute_tensor(whole, mesh, [Shard(0)]), 1, out=maxima.data)
    assert_same(maxima.full_tensor(), whole.amax(1), "the tensor whose data was written")
