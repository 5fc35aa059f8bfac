import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    full = torch.randn(4, 6, 3)
    x = distribute_tensor(full.clone(), make_mesh(2), [Shard(0)])
    view = compiled(lambda t: t.view(4, 18))(x)
    assert_same(view.full_tensor(), full.view(4, 18))
    view.mul_(2)
    assert_same(x.full_tensor(), full * 2, "the input after a write to its view")
