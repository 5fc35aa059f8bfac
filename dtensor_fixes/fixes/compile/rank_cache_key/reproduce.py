"""Each of two ranks, compiling in turn with one cache folder, multiplies by its own rows of a replicated matrix."""

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2, own_processes="the fault is in what processes share on disk")
def reproduce() -> None:
    mesh, a, b = make_mesh(2), torch.arange(8.0).view(2, 4), torch.arange(12.0).view(4, 3)
    operands = distribute_tensor(a, mesh, [Shard(1)]), distribute_tensor(b, mesh, [Replicate()])
    options = {"cpp.vec_isa_ok": False}  # A product needs no C++ compiler.
    for precompile in (False, True):
        torch._dynamo.reset()
        for turn in range(2):
            if turn == mesh.get_rank():
                with torch._dynamo.config.patch(caching_precompile=precompile):
                    product = torch.compile(lambda x, y: x @ y, options=options)(*operands)
                    torch.compiler.save_cache_artifacts()
            dist.barrier()
        assert_same(product.full_tensor(), a @ b, "another rank's graph")
