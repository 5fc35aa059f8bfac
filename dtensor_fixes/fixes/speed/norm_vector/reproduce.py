from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    gradients = [distribute_tensor(torch.ones(4, 3), mesh, [placement]) for placement in [Shard(0), Replicate()] * 10]
    with mock.patch("torch.stack", wraps=torch.stack) as stack:
        torch.nn.utils.get_total_norm(gradients, foreach=True)
    count = sum(isinstance(norm, DTensor) for call in stack.call_args_list for norm in call.args[0])
    assert count == 1, f"the norms of {len(gradients)} gradients were stacked as {count} DTensors"
