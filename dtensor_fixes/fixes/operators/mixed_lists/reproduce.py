import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, weight, bias = make_mesh(2), torch.randn(4, 3), torch.randn(4)
    whole = [torch.nn.Parameter(tensor.clone()) for tensor in (weight, bias)]
    mixed = [torch.nn.Parameter(tensor) for tensor in (distribute_tensor(weight, mesh, [Shard(0)]), bias)]
    for parameters in (whole, mixed):
        for parameter in parameters:
            parameter.grad = parameter.detach().clone()
        torch.optim.AdamW(parameters, lr=0.1, foreach=True).step()
    assert_same(mixed[0].full_tensor(), whole[0], "the sharded weight")
    assert_same(mixed[1], whole[1], "the plain bias")
