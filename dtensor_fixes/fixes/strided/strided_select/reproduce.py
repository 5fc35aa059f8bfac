"""The graph that takes one rank's strided shard does not grow with the split factor."""

import torch
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.proxy_tensor import make_fx

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh


@isolated(fake=4, rank=1)
def reproduce() -> None:
    if not hasattr(_StridedShard, "_replicate_to_strided_shard"):
        raise NotApplicable("nothing can be redistributed to an interleaved shard")
    mesh, full = make_mesh(4), torch.arange(64.0)

    def count_nodes(factor: int) -> int:
        strided = _StridedShard(0, split_factor=factor)
        traced = make_fx(lambda tensor: strided._replicate_to_strided_shard(tensor, mesh, 0, 1))(full)
        torch.testing.assert_close(traced(full), torch.cat([group.chunk(4)[1] for group in full.chunk(factor)]))
        return len(traced.graph.nodes)

    few, many = count_nodes(2), count_nodes(8)
    assert few == many, f"{few} graph nodes for a factor of 2, but {many} for a factor of 8"
