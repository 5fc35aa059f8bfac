from typing import Any

import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


def miopen_batch_norm_on_cpu(*arguments: Any) -> tuple[torch.Tensor, ...]:
    return torch.ops.aten.native_batch_norm(*arguments)


@isolated(gloo=2, own_processes="it registers a kernel", cpu_only="it gives a GPU's op a CPU kernel")
def reproduce() -> None:
    mesh, image = make_mesh(2), torch.randn(4, 4, 3, 3) + 2
    weight, mean, var = (distribute_tensor(torch.full((4,), value), mesh) for value in (1.0, 0.0, 1.0))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("miopen_batch_norm", miopen_batch_norm_on_cpu, "CPU")
        channels = distribute_tensor(image, mesh, [Shard(1)])
        out = torch.ops.aten.miopen_batch_norm(channels, weight, None, mean, var, True, 0.1, 1e-5)[0]
    assert_same(mean.full_tensor(), 0.1 * image.mean((0, 2, 3)), "the running mean")
    assert out.placements == channels.placements, "gathered the channels"
