import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(gloo=2, own_processes="threads share one generator", cpu_only="an accelerator's generator has offsets")
def reproduce() -> None:
    weight = distribute_tensor(torch.zeros(8, 4), make_mesh(2), [Shard(0)]).normal_()
    assert len(weight.full_tensor().unique(dim=0)) == 8, "silently wrong: rows repeat"
