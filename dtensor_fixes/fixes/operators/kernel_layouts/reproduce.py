from typing import Any

import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


def grouped_mm_on_cpu(left: torch.Tensor, right: torch.Tensor, *options: Any) -> torch.Tensor:
    """Like CUDA's kernel, it takes only aligned matrices."""
    if any(max(matrix.stride()[-2:]) * matrix.itemsize % 16 for matrix in (left, right)):
        raise RuntimeError("strides should be multiple of 16 bytes")
    return (left @ right).unsqueeze(0)


@isolated(gloo=2, own_processes="it registers a kernel", cpu_only="it gives CUDA's op a CPU kernel")
def reproduce() -> None:
    """The gradient of an expert's weight, from ten tokens."""
    mesh, tokens = make_mesh(2), torch.randint(3, (10, 8)).bfloat16()
    sharded, ends = distribute_tensor(tokens, mesh, [Shard(0)]), distribute_tensor(torch.tensor([10]).int(), mesh)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_grouped_mm", grouped_mm_on_cpu, "CPU")
        got = torch._grouped_mm(sharded.t(), sharded, ends)
    assert_same(got.full_tensor(), (tokens.t() @ tokens).unsqueeze(0), "the product")
