"""An embedding and a head that share their weight are sharded apart. Training them as two is refused."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh, refusal


@isolated(fake=2)
def reproduce() -> None:
    mesh, model = make_mesh(2), torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6, bias=False))
    model[1].weight = model[0].weight
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)
    with refusal(ValueError, match=r"fully_shard\(\["):
        model(torch.arange(3))
