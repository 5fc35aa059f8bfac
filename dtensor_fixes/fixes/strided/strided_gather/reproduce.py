"""Gathering a strided shard compiles, and one graph serves every even size."""

import torch
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, compiled, isolated, make_mesh


@isolated(gloo=2, own_processes="threads share Dynamo's cache, and would recompile")
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("interleaved shards cannot be redistributed")
    mesh = make_mesh(2)
    gather = compiled(lambda x: x.full_tensor(), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (16, 24):
            full = torch.randn(rows, 3)
            x = distribute_tensor(full, mesh, [_StridedShard(0, split_factor=2)], src_data_rank=None)
            torch.testing.assert_close(gather(x), full)

    # Uneven shards, a shorter last group, and a dim other than the first.
    for shape, dim in [((10, 3), 0), ((3, 11), 1), ((3, 8), 1)]:
        full = torch.randn(shape)
        x = distribute_tensor(full, mesh, [_StridedShard(dim, split_factor=2)], src_data_rank=None)
        torch.testing.assert_close(x.full_tensor(), full)
        torch.testing.assert_close(compiled(lambda x: x.full_tensor(), dynamic=False)(x), full)
