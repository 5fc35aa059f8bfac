"""The graph that takes one rank's strided shard does not grow with the split factor."""

import torch
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.proxy_tensor import make_fx

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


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

    # Even and uneven sizes along a later dim, with a shorter last group for 11.
    strided = _StridedShard(1, split_factor=2)
    for columns in (12, 10, 11):
        matrix = torch.randn(2, columns)
        groups = [group.chunk(3, 1) for group in matrix.chunk(2, 1)]
        shards = [torch.cat(pieces, 1) for pieces in zip(*groups)]
        for rank, shard in enumerate(shards):
            assert_same(strided._select_split_tensor(matrix, 3, rank, with_padding=False), shard)
            padded = torch.nn.functional.pad(shard, (0, shards[0].size(1) - shard.size(1)))
            assert_same(strided._select_split_tensor(matrix, 3, rank, with_padding=True), padded)
