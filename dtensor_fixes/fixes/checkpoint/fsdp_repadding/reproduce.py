import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    layer = fully_shard(torch.nn.Linear(2, 3, bias=False), mesh=make_mesh(2))
    state = layer.state_dict()
    layer(torch.ones(1, 2)).sum().backward()
    with torch.no_grad():
        layer.weight.fill_(1)
    assert_same(state["weight"].full_tensor(), torch.ones(3, 2), "the state dict")
